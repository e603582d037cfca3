// output = log softmax(input) at each row's token, and then at its likeliest ids
#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/lower/builder.h"
#include "compiler/lower/cost.h"
#include "compiler/ops/formulas.h"
#include "runtime/io/fail.h"
#include "tasks/sampling/logprobs/params.h"

namespace mpk::ops::in_logprobs {
namespace {

using mpk::logprobs::kMaxTop;

TensorInfo with_columns(const Layer& layer, const Graph& graph, DType type, i64 columns) {
  TensorInfo info{{}, type, graph.values[layer["input"]].shape};
  info.shape.back() = columns;
  return info;
}

TensorInfo infer(const Layer& layer, const Graph& graph) {
  const std::string because = "input " + quote(graph.values[layer["input"]].name);
  for (const char* field : {"tokens", "targets", "top"})
    expect_shape(layer, graph, field, one_id_per_row(layer, graph).shape, because);
  return with_columns(layer, graph, DType::f32, kMaxTop + 1);
}

std::optional<TensorInfo> infer_ids(std::string_view /*field*/, const Layer& layer,
                                    const Graph& graph) {
  return with_columns(layer, graph, DType::i32, kMaxTop);
}

void annotate(const Layer& layer, Graph& graph) {
  if (graph.values[layer.output].dtype != DType::f32) fail("its output must be f32");
  for (const ValueId id : present({layer["tokens"], layer["targets"]}))
    graph.values[id].limit_to(columns_of(graph.values[layer["input"]]));
  graph.values[layer["top"]].limit_to(kMaxTop + 1);
}

Doubles reference(const Layer& layer, const Graph& graph, Operands& operands) {
  const Value& input = graph.values[layer["input"]];
  const i64 width = columns_of(input);
  Doubles output(rows_of(input) * (kMaxTop + 1), -INFINITY);
  Doubles top_ids(rows_of(input) * kMaxTop, -1);
  for (i64 row = 0; row < rows_of(input); ++row) {
    const auto integer = [&](const char* field) {
      return layer[field] == kNoValue ? -1 : static_cast<i64>(operands.doubles(layer[field])[row]);
    };
    if (integer("top") < 0) continue;
    const auto logits = std::span(operands.doubles(layer["input"])).subspan(row * width, width);
    const double largest = std::ranges::max(logits);
    double sum = 0;
    for (const double logit : logits) sum += std::exp(logit - largest);
    const auto entry = [&](i64 id) { return logits[id] - largest - std::log(sum); };
    const i64 token = integer("targets") >= 0 ? integer("targets") : integer("tokens");
    if (token >= 0 && token < width) output[row * (kMaxTop + 1)] = entry(token);
    std::vector<i64> ids(width);
    std::iota(ids.begin(), ids.end(), 0);
    std::erase_if(ids, [&](i64 id) { return std::isnan(logits[id]); });
    std::ranges::stable_sort(ids, std::greater{}, [&](i64 id) { return logits[id]; });
    for (i64 rank = 0; rank < std::min<i64>({integer("top"), kMaxTop, std::ssize(ids)}); ++rank) {
      output[row * (kMaxTop + 1) + 1 + rank] = entry(ids[rank]);
      top_ids[row * kMaxTop + rank] = static_cast<double>(ids[rank]);
    }
  }
  operands.give(layer.result("ids"), top_ids);
  return output;
}

struct LogprobsWork final : Work {
  Layer layer;

  [[nodiscard]] std::vector<ValueId> reads() const override { return layer.operands(); }

  void tile(std::span<const Work* const> /*wave*/, TableBuilder& builder) const override {
    using namespace mpk::logprobs;
    const auto buffer = [&](std::string_view field) { return builder.stored(layer[field]).buffer; };
    const Value& input = builder.value(layer["input"]);
    builder.add_operation({.label = label,
                           .variant = TaskVariant(Variant{.type = input.dtype,
                                                          .targets = layer["targets"] != kNoValue}),
                           .shape_of = result,
                           .operands = {{kLogits, buffer("input")},
                                        {kTokens, buffer("tokens")},
                                        {kTargets, buffer("targets")},
                                        {kCounts, buffer("top")},
                                        {kOutput, builder.stored(result).buffer},
                                        {kIds, builder.stored(layer.result("ids")).buffer}},
                           .scalars = {{kWidth, columns_of(input)}}});
    for (int row = 0; row < rows_of(input); ++row) builder.add_task({row, 1}, cost::kTaskNs);
  }
};

void lower(const Layer& layer, Lowering& lowering) {
  LogprobsWork work;
  work.layer = layer;
  lowering.emit(layer, work);
}

}  // namespace

Op logprobs() {
  return {.name = "logprobs",
          .fields = {{"input", Field::activation},
                     {"tokens", Field::activation, false, DType::i32},
                     {"targets", Field::table, true, DType::i32},
                     {"top", Field::table, false, DType::i32},
                     {"ids", Field::result, true}},
          .infer = infer,
          .reference = reference,
          .lower = lower,
          .annotate = annotate,
          .infer_result = infer_ids};
}

}  // namespace mpk::ops::in_logprobs
