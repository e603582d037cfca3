// libFuzzer's entry points. MPK_FUZZ names a target, and its first inputs are written to the folder
// of that name.
#include <cstdlib>

#include "runtime/io/fail.h"
#include "runtime/io/file.h"
#include "tests/fuzz/mutate.h"
#include "tests/fuzz/targets.h"

extern "C" size_t LLVMFuzzerMutate(char* data, size_t size, size_t most);

namespace mpk::test {
namespace {

const FuzzTarget& target() {
  const char* name = std::getenv("MPK_FUZZ");
  for (const FuzzTarget* each :
       {&kGraphTarget, &kFamilyTarget, &kPlanTarget, &kSafetensorsTarget}) {
    if (name != nullptr && name == each->name) return *each;
  }
  fail("set MPK_FUZZ to graph, family, plan or safetensors");
}

std::string with_other_json(std::string file, u64 seed) {
  if (target().json_at == nullptr) return mutate_json(file, seed);
  const size_t at = target().json_at(file);
  if (at > file.size() || at < target().length_at + 8) return "";
  const u64 old_length = number_at(file, target().length_at);
  const std::string text = mutate_json(std::string_view(file).substr(at, old_length), seed);
  const u64 length = text.size();
  if (length == 0) return "";
  return file.replace(at, old_length, text).replace(target().length_at, 8, bytes_of(&length));
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  if (std::filesystem::create_directory(target().name)) target().seed(target().name);
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(char* data, size_t size, size_t most, unsigned seed) {
  const std::string changed = seed % 8 == 0 ? "" : with_other_json({data, size}, seed);
  if (changed.empty() || changed.size() > most) return LLVMFuzzerMutate(data, size, most);
  return changed.copy(data, most);
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  try {
    target().read({data, size});
  } catch (const InputError&) {
    return 0;
  }
  return 0;
}

}  // namespace mpk::test
