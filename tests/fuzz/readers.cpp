// libFuzzer targets for the readers of graphs, plans and safetensors. MPK_FUZZ names one, and its
// first inputs are written to the folder of that name. Any input may end in an InputError.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "compiler/check/data.h"
#include "compiler/check/reference.h"
#include "mpk/compiler.h"
#include "runtime/io/fail.h"
#include "runtime/io/file.h"
#include "runtime/io/json.h"
#include "runtime/io/safetensors.h"
#include "tests/fuzz/mutate.h"

extern "C" size_t LLVMFuzzerMutate(char* data, size_t size, size_t most);

namespace mpk::test {
namespace {

const CompileOptions kSmall{.cc = 90, .sms = 2, .kernel = KernelFor::nothing};
constexpr size_t kPlanHeaderBytes = 72;
constexpr size_t kPlanSizesAt = 24;

u64 number_at(std::string_view bytes, size_t at) {
  u64 number = 0;
  if (at + sizeof number <= bytes.size()) std::memcpy(&number, &bytes[at], sizeof number);
  return number;
}

std::filesystem::path as_file(std::string_view bytes) {
  static const int kFile = memfd_create("input", 0);
  if (ftruncate(kFile, 0) != 0 || pwrite(kFile, bytes.data(), bytes.size(), 0) != std::ssize(bytes))
    std::abort();
  return "/proc/self/fd/" + std::to_string(kFile);
}

/// A small graph is compiled too, which must give a plan that the verifier accepts.
void fuzz_graph(std::string_view text) {
  const Graph graph = read_graph(text, {});
  const auto is_small = [](const Value& value) { return value.elements() <= 1 << 18; };
  if (graph.layers.size() > 32 || !std::ranges::all_of(graph.values, is_small)) return;
  try {
    compile_text(text, kSmall);
  } catch (const InputError& error) {
    if (std::strstr(error.what(), "the plan fails verification") == error.what())
      throw std::logic_error(error.what());
  }
}

/// The checksums are made right, so that the damage reaches what lies behind them.
void fuzz_plan(std::string_view bytes) {
  std::string file(bytes);
  for (size_t start = 0; start < file.size();) {
    size_t end = start + kPlanHeaderBytes;
    for (size_t at = kPlanSizesAt; at < kPlanHeaderBytes; at += 8)
      end += lesser(number_at(file, start + at), file.size());
    if (end + 8 > file.size()) break;
    const u64 sum = checksum(std::string_view(file).substr(start, end - start));
    file.replace(end, 8, bytes_of(&sum));
    start = end + 8;
  }
  Plan::load(as_file(file));
}

void fuzz_safetensors(std::string_view bytes) {
  const Safetensors file(as_file(bytes));
  for (const std::string& name : file.names())
    to_doubles(file.tensor(name, {name, DType::fp4_e2m1, {2, 6}}));
}

/// The graphs that ship, with their large sizes cut down.
template <void (*Write)(const std::filesystem::path&, const std::string&)>
void seed_from_graphs(const std::filesystem::path& folder) {
  for (const auto& file : std::filesystem::directory_iterator(MPK_SOURCE_DIR "/graphs")) {
    if (file.is_directory()) continue;
    Json graph = read_json_object(file);
    for (const auto& dim : graph["dims"].items()) {
      if (dim.key() == "layers") dim.value() = 1;
      if (dim.value().is_number_integer() && dim.value() > 512) dim.value() = 256;
    }
    Write(folder / file.path().stem(), to_text(graph));
  }
}

void write_graph(const std::filesystem::path& path, const std::string& graph) {
  write_file(path, {graph});
}

void write_plan(const std::filesystem::path& path, const std::string& graph) {
  compile_text(graph, kSmall).save(path);
}

void seed_safetensors(const std::filesystem::path& folder) {
  for (int type = 1; type <= static_cast<int>(DType::int4); ++type) {
    const std::array tensors{random_data(0)({{"a", DType{type}, {2, 6}}}),
                             random_data(0)({{"b", DType::f32, {3}}})};
    save_safetensors(folder / std::to_string(type), tensors);
  }
}

struct Target {
  std::string_view name;
  void (*read)(std::string_view);
  void (*seed)(const std::filesystem::path&);
  /// Where a binary file has its JSON, and that text's length.
  size_t (*json_at)(std::string_view) = nullptr;
  size_t length_at = 0;
};

const std::array<Target, 3> kTargets{{
    {"graph", fuzz_graph, seed_from_graphs<write_graph>},
    {"plan", fuzz_plan, seed_from_graphs<write_plan>,
     [](std::string_view file) { return kPlanHeaderBytes + number_at(file, kPlanSizesAt); },
     kPlanSizesAt + 8},
    {"safetensors", fuzz_safetensors, seed_safetensors,
     [](std::string_view) { return sizeof(u64); }},
}};

const Target& target() {
  const char* name = std::getenv("MPK_FUZZ");
  const auto* found = std::ranges::find(kTargets, name == nullptr ? "" : name, &Target::name);
  if (found == kTargets.end()) fail("set MPK_FUZZ to graph, plan or safetensors");
  return *found;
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
