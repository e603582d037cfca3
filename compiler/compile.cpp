#include <future>

#include "compiler/kernel/builder.h"
#include "compiler/kernel/custom_code.h"
#include "compiler/model/import.h"
#include "compiler/passes/passes.h"
#include "compiler/recipe.h"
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
  Target target{rung, workers, options.kernel == KernelFor::nothing ? 0 : rung.cc};
  if (gpu && options.kernel == KernelFor::present_gpu) {
    target.kernel_cc = gpu->cc;
    check_can_rehearse(rung, find_rung(gpu->cc));
  }
  return target;
}

void refuse_model_options(const CompileOptions& options) {
  if (!options.quantize.empty() || !options.kv_cache_dtype.empty())
    fail("only a checkpoint can be quantised; a graph declares its own types");
  if (options.lossless.has_value())
    fail(R"(only a checkpoint takes --lossless; a graph's weights each declare "lossless")");
  if (!options.dtype.empty() || !options.family.empty() || !options.base.empty() ||
      !options.draft.empty())
    fail(
        "a dtype, a family, a base and a drafter can be given only for a checkpoint, not for a "
        "graph");
}

std::vector<TensorInfo> infos_of(const Graph& graph, const std::vector<ValueId>& ids) {
  std::vector<TensorInfo> infos;
  infos.reserve(ids.size());
  for (const ValueId id : ids) infos.push_back(graph.values[id]);
  return infos;
}

/// `graph` is the recipe's source, read.
Plan compile(const Graph& graph, const Recipe& recipe) {
  const Target& target = recipe.target;
  Placed placed = place_fastest(
      graph, {.rung = target.rung, .workers = target.workers, .has_kernel = target.kernel_cc != 0});
  PlanData plan{.name = graph.name,
                .source = recipe.source,
                .dims = graph.dims,
                .custom = recipe.custom,
                .inputs = infos_of(graph, graph.inputs),
                .weights = infos_of(graph, graph.weights),
                .states = infos_of(graph, graph.states),
                .outputs = infos_of(graph, graph.outputs),
                .axes = graph.axes,
                .cc = target.rung.cc,
                .stage_weight_bytes = target.rung.stage_weight_bytes,
                .table = derive_events(plan_memory(std::move(placed.table))),
                .estimate_us = placed.estimate_us};
  plan.config = configure(plan.table, target.rung, placed.wide);
  if (!placed.wide) plan.config.easing = target.easing.value_or(plan.config.easing);
  verify(plan);
  plan.kernel_cc = target.kernel_cc;
  attach_kernel(plan);
  return PlanData::wrap(std::move(plan));
}

/// The paths of the graph's sources start from `folder`.
Plan compile(std::string_view json, const std::map<std::string, i64>& dims, const Target& target,
             const std::filesystem::path& folder = {}) {
  const Graph graph = read_graph(json, dims);
  return compile(graph, {std::string(json), dims, read_custom_code(graph, folder), target});
}

}  // namespace

Recipe recipe_of(const PlanData& plan) {
  return {plan.source,
          plan.dims,
          plan.custom,
          {find_rung(plan.cc), plan.table.workers, plan.kernel_cc}};
}

Plan compile(const Recipe& recipe) {
  return compile(read_graph(recipe.source, recipe.dims), recipe);
}

Plan compile(ImportedModel imported, const std::function<Target(const ModelSlice&)>& target_of) {
  const SlicedModel sliced = slice_model(imported);
  std::vector<std::future<Plan>> plans;
  plans.reserve(sliced.slices.size());
  for (const ModelSlice& slice : sliced.slices) {
    plans.push_back(std::async(std::launch::async, [&] {
      const Target target = target_of(slice);
      const bool shortens = !slice.narrow_graph.empty() &&
                            !place_wide(read_graph(slice.graph, {}), {target.rung, target.workers});
      return compile({.source = shortens ? slice.narrow_graph : slice.graph, .target = target});
    }));
  }
  Model model{std::move(imported.graph), std::move(imported.settings), sliced.limits};
  for (size_t i = 0; i < plans.size(); ++i)
    model.tables.push_back({sliced.slices[i].role, plans[i].get()});
  return Model::wrap(std::move(model));
}

Plan compile_text(std::string_view json, const CompileOptions& options) {
  refuse_model_options(options);
  return compile(json, options.dims, choose_target(options));
}

Plan compile_file(const std::filesystem::path& graph, const CompileOptions& options) {
  refuse_model_options(options);
  const Target target = choose_target(options);
  const std::string json = read_file(graph, kMaxJsonBytes);
  return in_context(graph.string(),
                    [&] { return compile(json, options.dims, target, graph.parent_path()); });
}

Plan compile_model(const std::filesystem::path& checkpoint, const CompileOptions& options) {
  const Target target = choose_target(options);
  const ImportedModel model = import_model(checkpoint, options);
  return in_context(checkpoint.string(), [&] {
    return compile(model, [&](const ModelSlice& /*slice*/) { return target; });
  });
}

}  // namespace mpk
