#include "compiler/model/capacity.h"

#include <algorithm>
#include <cmath>

#include "compiler/graph/graph.h"
#include "compiler/model/import.h"
#include "compiler/model/slice.h"
#include "runtime/device/gpu.h"
#include "runtime/device/memory.h"
#include "runtime/io/fail.h"
#include "runtime/io/tensor.h"
#include "runtime/plan/model.h"
#include "tasks/attention/paged/params.h"

namespace mpk {
namespace {

using attention::kPageTokens;

/// For the tables, the kernels and the logits.
constexpr double kReservedBytes = 384 << 20;
/// A long chunk's activations take about as much as this many of its widest.
constexpr double kLiveActivations = 6;
/// Even a small batch of short contexts has a use for this many tokens, as a prefix cache.
constexpr i64 kUsefulTokens = 8192;

double activation_bytes(const Graph& graph) {
  size_t widest = 0;
  for (const Layer& layer : graph.layers) {
    if (layer.output != graph.outputs.front())
      widest = std::max(widest, graph.values[layer.output].bytes());
  }
  return kLiveActivations * kLongChunk * static_cast<double>(widest) / graph.batch();
}

struct DrafterBytes {
  double weights = 0, page = 0;
};

DrafterBytes drafter_bytes(const ImportedModel& imported) {
  DrafterBytes bytes;
  if (!imported.drafter) return bytes;
  const SlicedModel sliced = slice_model(imported);
  const Graph graph =
      read_graph(std::ranges::find(sliced.slices, TableRole::verify, &ModelSlice::role)->graph, {});
  for (const Value& value : graph.values) {
    if (!value.name.starts_with(kDraftScope) || !value.is_settled()) continue;
    const auto size = static_cast<double>(value.bytes());
    if (value.kind == Value::weight) bytes.weights += size;
    if (value.kind == Value::state) bytes.page += size / sliced.limits.all_pages();
  }
  return bytes;
}

double state_bytes(const Graph& graph) {
  double bytes = 0;
  for (const ValueId id : graph.states) bytes += static_cast<double>(graph.values[id].bytes());
  return bytes;
}

/// The memory that the cache may take, and what it takes for each token.
struct CacheCosts {
  double budget, token, window_token;
  int window;

  [[nodiscard]] static i64 tokens_in(double bytes, double each) {
    const double pages = bytes / std::max(each, 1e-3) / kPageTokens;
    return static_cast<i64>(std::clamp(pages, 0.0, static_cast<double>(kMaxSize) / kPageTokens)) *
           kPageTokens;
  }
  [[nodiscard]] i64 cache_beside(i64 window_cache) const {
    return tokens_in(budget - window_token * window_cache, token);
  }
  [[nodiscard]] i64 window_cache_beside(i64 cache) const {
    return tokens_in(budget - token * cache, window_token);
  }
};

CacheCosts cache_costs(const std::filesystem::path& folder, CompileOptions options, i64 batch,
                       i64 context, Device device, double share) {
  options.dims = {{"context", 1}, {"cache", kPageTokens}};
  const ImportedModel imported = import_model(folder, options);
  const DrafterBytes drafter = drafter_bytes(imported);
  const Plan plan = compile_text(imported.graph, {.sms = 1, .kernel = KernelFor::nothing});
  const Table& table = PlanData::of(plan).table;
  const Graph graph = read_graph(imported.graph, {{"slots", 1}});
  const double slot = state_bytes(read_graph(imported.graph, {{"slots", 2}})) - state_bytes(graph);
  const double left = static_cast<double>(free_bytes(resolve(device))) -
                      table.bytes_of(Buffer::weight) - drafter.weights - kReservedBytes -
                      activation_bytes(graph) - slot * (batch + kLeastSavedStates);
  const Graph larger = read_graph(
      imported.graph, {{"slots", 1}, {"window_cache", 2 * kPageTokens}, {"context", context}});
  const double window_page = state_bytes(larger) - state_bytes(graph);
  const double page = table.bytes_of(Buffer::state) - slot * (1 + kLeastSavedStates) - window_page +
                      drafter.page + slot * kPageTokens / kTokensPerSavedState;
  return {share * left, page / kPageTokens, window_page / kPageTokens, window_of(larger)};
}

}  // namespace

std::map<std::string, i64> fit_capacity(const std::filesystem::path& folder,
                                        const CompileOptions& options, Device device,
                                        double memory_share) {
  if (std::isnan(memory_share) || memory_share <= 0 || memory_share > 1)
    fail("the share of memory must be above 0 and at most 1, but it is {}", memory_share);
  std::map<std::string, i64> dims = options.dims;
  const auto given = [&](const char* name, i64 otherwise, i64 most) {
    return std::clamp<i64>(dims.contains(name) ? dims[name] : otherwise, 1, most);
  };
  const i64 batch = given("batch", 1, kMaxSequences);
  const i64 context = given("context", context_limit(folder, options), kMaxSize);
  if (!dims.contains("cache")) {
    const i64 useful = std::max(batch * round_up(context, kPageTokens), kUsefulTokens);
    const i64 least = std::max(batch * kPageTokens, dims.contains("context") ? context : 0);
    const CacheCosts costs = cache_costs(folder, options, batch, context, device, memory_share);
    // The windows get up to half of the memory first, and then what the other layers leave.
    const i64 span = window_tokens(costs.window, context);
    const i64 windows = given(
        "window_cache", std::clamp(costs.window_cache_beside(0) / 2, span, batch * span), kMaxSize);
    const i64 alike = CacheCosts::tokens_in(costs.budget, costs.token + costs.window_token);
    const i64 cache = dims["cache"] =
        std::max(least, std::min(useful, std::max(alike, costs.cache_beside(windows))));
    if (costs.window > 0)
      dims.try_emplace("window_cache",
                       std::clamp(costs.window_cache_beside(cache), span, batch * span));
  }
  dims.try_emplace("context",
                   std::min(context, round_up(given("cache", 1, kMaxSize), kPageTokens)));
  return dims;
}

}  // namespace mpk
