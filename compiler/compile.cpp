#include <future>

#include "compiler/kernel/builder.h"
#include "compiler/kernel/custom_code.h"
#include "compiler/model/import.h"
#include "compiler/model/slice.h"
#include "compiler/passes/passes.h"
#include "compiler/recompile.h"
#include "mpk/compiler.h"
#include "runtime/device/gpu.h"
#include "runtime/io/fail.h"
#include "runtime/io/file.h"
#include "runtime/io/json.h"
#include "runtime/plan/plan_data.h"
#include "runtime/plan/verify.h"

namespace mpk {
namespace {

constexpr int kDefaultCc = 90;
/// A model also gets plans for these batches, so that few sequences do not pay for a wide tile.
constexpr std::array kSmallBatches{1, 8};

struct Target {
  Machine machine;
  int kernel_cc;  ///< 0 for no kernel.
};

Target choose_target(const CompileOptions& options) {
  std::optional<Gpu> gpu;
  if (options.kernel == KernelFor::present_gpu) {
    gpu = require_gpu();
  } else if (options.kernel == KernelFor::rung && (!options.cc || !options.sms)) {
    gpu = find_gpu();
  }
  const Rung& rung = find_rung(options.cc.value_or(gpu ? gpu->cc : kDefaultCc));
  const bool runs_here = gpu && (gpu->cc == rung.cc || options.kernel == KernelFor::present_gpu);
  const int workers = options.sms.value_or(runs_here ? gpu->sms : rung.sms);
  if (workers < 1 || workers > kMaxWorkers) {
    fail("the number of SMs must be from 1 to {}, but it is {}", kMaxWorkers, workers);
  }
  Target target{{rung, workers}, options.kernel == KernelFor::nothing ? 0 : rung.cc};
  if (gpu && options.kernel == KernelFor::present_gpu) {
    target.kernel_cc = gpu->cc;
    check_can_rehearse(rung, find_rung(gpu->cc));
  }
  return target;
}

void refuse_model_options(const CompileOptions& options) {
  if (!options.quantize.empty())
    fail("only a checkpoint can be quantised; a graph declares its own types");
  if (!options.dtype.empty() || !options.family.empty() || !options.base.empty())
    fail("a dtype, a family and a base can be given only for a checkpoint, not for a graph");
}

std::vector<TensorInfo> infos_of(const Graph& graph, const std::vector<ValueId>& ids) {
  std::vector<TensorInfo> infos;
  infos.reserve(ids.size());
  for (const ValueId id : ids) infos.push_back(graph.values[id]);
  return infos;
}

PlanData compile(const Graph& graph, std::string_view json, std::vector<CustomCode> custom,
                 const Target& target, bool loops) {
  Placed placed = place(tile(graph, fuse(graph), target.machine));
  PlanData plan{.name = graph.name,
                .source = std::string(json),
                .dims = graph.dims,
                .custom = std::move(custom),
                .inputs = infos_of(graph, graph.inputs),
                .weights = infos_of(graph, graph.weights),
                .states = infos_of(graph, graph.states),
                .outputs = infos_of(graph, graph.outputs),
                .batch = graph.batch,
                .cc = target.machine.rung.cc,
                .table = derive_events(plan_memory(std::move(placed.table))),
                .estimate_us = placed.estimate_us};
  plan.config = configure(plan.table, target.machine.rung);
  plan.config.loops = loops;
  verify(plan);
  plan.kernel_cc = target.kernel_cc;
  attach_kernel(plan);
  return plan;
}

/// The paths of the graph's sources start from `folder`.
PlanData compile(std::string_view json, const std::map<std::string, i64>& dims,
                 const Target& target, bool loops = false,
                 const std::filesystem::path& folder = {}) {
  const Graph graph = read_graph(json, dims);
  return compile(graph, json, read_custom_code(graph, folder), target, loops);
}

PlanData compile(const ImportedModel& imported, const Target& target) {
  const SlicedModel model = slice_model(imported.graph);
  const auto decode = [&](int batch) {
    return compile(model.decode, {{"batch", batch}, {"sequences", batch}}, target, true);
  };
  std::vector<std::future<PlanData>> companions;
  companions.reserve(model.prefills.size() + 1 + kSmallBatches.size());
  for (const std::string& prefill : model.prefills) {
    companions.push_back(
        std::async(std::launch::async, [&] { return compile(prefill, {}, target); }));
  }
  companions.push_back(
      std::async(std::launch::async, [&] { return compile(model.head, {}, target, true); }));
  for (const int batch : kSmallBatches) {
    if (batch < model.batch) companions.push_back(std::async(std::launch::async, decode, batch));
  }
  PlanData plan = decode(model.batch);
  plan.settings = imported.settings;
  for (auto& companion : companions) plan.companions.push_back(PlanData::wrap(companion.get()));
  return plan;
}

}  // namespace

PlanData recompile(const PlanData& plan, const Rung& rung) {
  const Target target{{rung, plan.table.workers}, plan.kernel_cc};
  return compile(read_graph(plan.source, plan.dims), plan.source, plan.custom, target,
                 plan.config.loops);
}

Plan compile_text(std::string_view json, const CompileOptions& options) {
  refuse_model_options(options);
  return PlanData::wrap(compile(json, options.dims, choose_target(options)));
}

Plan compile_file(const std::filesystem::path& graph, const CompileOptions& options) {
  refuse_model_options(options);
  const Target target = choose_target(options);
  const std::string json = read_file(graph, kMaxJsonBytes);
  return PlanData::wrap(in_context(graph.string(), [&] {
    return compile(json, options.dims, target, false, graph.parent_path());
  }));
}

Plan compile_model(const std::filesystem::path& checkpoint, const CompileOptions& options) {
  const Target target = choose_target(options);
  const ImportedModel model = import_model(checkpoint, options);
  return PlanData::wrap(in_context(checkpoint.string(), [&] { return compile(model, target); }));
}

}  // namespace mpk
