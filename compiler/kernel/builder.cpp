#include "compiler/kernel/builder.h"

#include <fmt/format.h>
#include <nvrtc.h>

#include <algorithm>
#include <set>

#include "compiler/embedded.h"
#include "compiler/kernel/cache.h"
#include "compiler/kernel/custom_code.h"
#include "runtime/io/fail.h"
#include "runtime/io/file.h"
#include "runtime/plan/ladder.h"
#include "runtime/plan/model.h"

namespace mpk {
namespace {

void check(nvrtcResult result) {
  if (result != NVRTC_SUCCESS) fail<RunError>("NVRTC failed: {}", nvrtcGetErrorString(result));
}

std::string run_nvrtc(const std::string& source, std::span<const char* const> options,
                      std::span<const CustomCode> custom) {
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const EmbeddedFile& header : embedded_headers()) {
    names.push_back(header.name);
    texts.push_back(header.text);
  }
  nvrtcProgram program = nullptr;
  check(nvrtcCreateProgram(&program, source.c_str(), "mpk.cu", static_cast<int>(names.size()),
                           texts.data(), names.data()));
  const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner(&program,
                                                                            nvrtcDestroyProgram);
  const nvrtcResult result =
      nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
  size_t size = 0;
  if (result != NVRTC_SUCCESS) {
    check(nvrtcGetProgramLogSize(program, &size));
    std::string log(size, '\0');
    check(nvrtcGetProgramLog(program, log.data()));
    log.pop_back();
    if (!custom.empty() && result == NVRTC_ERROR_COMPILATION)
      fail("{}", explain_errors(custom, log));
    fail<RunError>("NVRTC cannot build the kernel ({}):\n{}", nvrtcGetErrorString(result), log);
  }
  check(nvrtcGetCUBINSize(program, &size));
  std::string cubin(size, '\0');
  check(nvrtcGetCUBIN(program, cubin.data()));
  return cubin;
}

/// Defines kNAMEConfig and NAMEWorker.
std::string worker_source(std::string_view name, Config config,
                          std::span<const TaskVariant> variants) {
  std::string tasks;
  for (const TaskVariant& variant : variants) {
    tasks += fmt::format(",\n    {0}::Task<k{1}Config, {0}::Variant{2}>", variant.type->name, name,
                         variant.type->initialiser(variant.fields));
  }
  return fmt::format("constexpr Config k{0}Config{1};\nusing {0}Worker = Worker<k{0}Config{2}>;\n",
                     name, initialiser(config), tasks);
}

/// A model's weights load through its first table, which chooses one token for each slot of marks.
bool loads_a_model(const PlanData& plan) {
  const auto marks = std::ranges::find(plan.states, port::kMarks, &TensorInfo::name);
  return plan.config.loops != 0 && marks != plan.states.end() && marks->shape[0] == plan.batch() &&
         plan.outputs.front().shape.size() == 1;
}

std::string kernel_source(const PlanData& plan) {
  std::set<std::string> includes;
  for (const TaskVariant& variant : plan.table.variants) {
    includes.insert(fmt::format("#include \"tasks/{}/task.cuh\"\n", variant.type->folder));
  }
  if (std::ranges::count(plan.table.packings, Packing::matrix, &Packing::layout) > 0)
    includes.insert("#include \"runtime/kernel/pack_entry.cuh\"\n");
  // A drafter's weights may be lossless where the model's are not.
  if (loads_a_model(plan) ||
      std::ranges::any_of(plan.table.packings, &linear::Format::is_lossless, &Packing::format))
    includes.insert("#include \"runtime/kernel/lossless_entry.cuh\"\n");
  if (loads_a_model(plan) && std::ranges::any_of(plan.weights, is_narrow, &TensorInfo::dtype))
    includes.insert("#include \"runtime/kernel/quantise_entry.cuh\"\n");
  const std::string source =
      fmt::format("#include \"runtime/kernel/worker.cuh\"\n{}{}using namespace mpk;\n{}",
                  fmt::join(includes, ""), custom_source(plan.custom),
                  worker_source("Plan", plan.config, plan.table.variants));
  if (plan.config.narrow_mma == NarrowMma::none)
    return source + "#include \"runtime/kernel/entry.cuh\"\n";
  Config emulation = plan.config;
  emulation.narrow_mma = NarrowMma::none;
  return source + worker_source("Emulating", emulation, plan.table.variants) +
         "#include \"runtime/kernel/emulated_entry.cuh\"\n";
}

/// The most that the tasks can use on both their rung and the GPU. The hopper set has WGMMA
/// instead.
NarrowMma narrow_mma_of(const PlanData& plan) {
  const NarrowMma most =
      std::min(find_rung(plan.cc).narrow_mma, find_rung(plan.kernel_cc).narrow_mma);
  NarrowMma used = NarrowMma::none;
  for (const TaskVariant& variant : plan.table.variants) {
    const NarrowMma wanted = variant.type->footprint(variant.fields).narrow_mma;
    if (wanted <= most && plan.config.task_set == TaskSet::ampere) used = std::max(used, wanted);
  }
  return used;
}

std::string build_kernel(const PlanData& plan) {
  const std::string source = kernel_source(plan);
  const std::string target = fmt::format("--gpu-architecture={}", find_rung(plan.kernel_cc).target);
  const std::array options{target.c_str(), "--std=c++20", "--device-as-default-execution-space"};
  int major = 0;
  int minor = 0;
  check(nvrtcVersion(&major, &minor));
  // An older assembler drops an MMA's block scales without a word.
  if (major < 13) fail("NVRTC {}.{} is too old: mpk needs that of CUDA 13", major, minor);
  u64 key = checksum(fmt::format("{}.{} {} {}", major, minor, fmt::join(options, " "), source));
  for (const EmbeddedFile& header : embedded_headers()) key = checksum(header.text, key);
  return cached_kernel(key, [&] { return run_nvrtc(source, options, plan.custom); });
}

}  // namespace

void attach_kernel(PlanData& plan) {
  if (plan.kernel_cc == 0) return;
  plan.config.narrow_mma = narrow_mma_of(plan);
  plan.cubin = build_kernel(plan);
  plan.loaded = std::make_shared<LoadedKernel>();
}

}  // namespace mpk
