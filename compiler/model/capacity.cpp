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

/// How many tokens of cache fit.
i64 affordable_tokens(const std::filesystem::path& folder, CompileOptions options, Device device,
                      double share) {
  options.dims = {{"context", 1}, {"cache", kPageTokens}};
  const ImportedModel imported = import_model(folder, options);
  const DrafterBytes drafter = drafter_bytes(imported);
  const Plan plan = compile_text(imported.graph, {.sms = 1, .kernel = KernelFor::nothing});
  const Table& table = PlanData::of(plan).table;
  const double left = static_cast<double>(free_bytes(resolve(device))) -
                      table.bytes_of(Buffer::weight) - drafter.weights - kReservedBytes -
                      activation_bytes(read_graph(PlanData::of(plan).source, {}));
  const double pages = share * left / std::max(table.bytes_of(Buffer::state) + drafter.page, 1.0);
  return static_cast<i64>(std::clamp(pages, 0.0, static_cast<double>(kMaxSize) / kPageTokens)) *
         kPageTokens;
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
    dims["cache"] =
        std::max(least, std::min(useful, affordable_tokens(folder, options, device, memory_share)));
  }
  dims.try_emplace("context",
                   std::min(context, round_up(given("cache", 1, kMaxSize), kPageTokens)));
  return dims;
}

}  // namespace mpk
