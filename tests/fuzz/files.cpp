// The binary files: plans and safetensors.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "compiler/check/data.h"
#include "compiler/check/reference.h"
#include "runtime/io/file.h"
#include "runtime/io/safetensors.h"
#include "tests/fuzz/targets.h"
#include "tests/support/graphs.h"

namespace mpk::test {
namespace {

constexpr size_t kPlanHeaderBytes = 72;
constexpr size_t kPlanSizesAt = 24;

std::filesystem::path as_file(std::string_view bytes) {
  static const int kFile = memfd_create("input", 0);
  if (ftruncate(kFile, 0) != 0 || pwrite(kFile, bytes.data(), bytes.size(), 0) != std::ssize(bytes))
    std::abort();
  return "/proc/self/fd/" + std::to_string(kFile);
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

void seed_plans(const std::filesystem::path& folder) {
  for (const std::string& graph : seed_graphs())
    compile_text(graph, host_options(2)).save(folder / std::to_string(checksum(graph)));
}

void seed_safetensors(const std::filesystem::path& folder) {
  for (int type = 1; type <= static_cast<int>(DType::int4); ++type) {
    const std::array tensors{random_data(0)({{"a", DType{type}, {2, 6}}}),
                             random_data(0)({{"b", DType::f32, {3}}})};
    save_safetensors(folder / std::to_string(type), tensors);
  }
}

}  // namespace

const FuzzTarget kPlanTarget{
    "plan", fuzz_plan, seed_plans,
    [](std::string_view file) { return kPlanHeaderBytes + number_at(file, kPlanSizesAt); },
    kPlanSizesAt + 8};
const FuzzTarget kSafetensorsTarget{"safetensors", fuzz_safetensors, seed_safetensors,
                                    [](std::string_view) { return sizeof(u64); }};

u64 number_at(std::string_view bytes, size_t at) {
  u64 number = 0;
  if (at + sizeof number <= bytes.size()) std::memcpy(&number, &bytes[at], sizeof number);
  return number;
}

}  // namespace mpk::test
