// Ends a step of decoding: each sequence's chosen token becomes its next input, or ends it.
#include <algorithm>

#include "compiler/lower/builder.h"
#include "compiler/lower/cost.h"
#include "compiler/ops/op.h"
#include "runtime/io/fail.h"
#include "tasks/sampling/advance/params.h"

namespace mpk::ops::in_advance {
namespace {

using namespace mpk::advance;

TensorInfo infer(const Layer& layer, const Graph& graph) {
  const Value& input = graph.values[layer["input"]];
  const Value& stops = graph.values[layer["stop_tokens"]];
  const std::string because = "input " + quote(input.name);
  for (const char* field : {"input", "tokens", "positions", "last_positions"})
    expect_shape(layer, graph, field, {rows_of(input)}, because);
  expect_shape(layer, graph, "stop_tokens", {rows_of(input), stops.shape.back()}, because);
  if (stops.shape.back() > kMaxStopTokens)
    fail("stop_tokens {} has more than the limit of {} for each sequence", quote(stops.name),
         kMaxStopTokens);
  return {{}, DType::i32, input.shape};
}

std::optional<TensorInfo> infer_flag(std::string_view /*field*/, const Layer& /*layer*/,
                                     const Graph& /*graph*/) {
  return TensorInfo{{}, DType::i32, {1}};
}

Doubles reference(const Layer& layer, const Graph& graph, mpk::Operands& operands) {
  const auto width = static_cast<size_t>(graph.values[layer["stop_tokens"]].shape.back());
  Doubles output = operands.doubles(layer["input"]);
  Doubles tokens = operands.doubles(layer["tokens"]);
  Doubles positions = operands.doubles(layer["positions"]);
  const Doubles& last = operands.doubles(layer["last_positions"]);
  const std::span stops(operands.doubles(layer["stop_tokens"]));
  for (size_t s = 0; s < output.size(); ++s) {
    if (positions[s] < 0) {
      output[s] = kNoToken;
    } else if (output[s] < 0 || positions[s] >= last[s] ||
               std::ranges::count(stops.subspan(s * width, width), output[s]) > 0) {
      positions[s] = -1;
    } else {
      tokens[s] = output[s];
      ++positions[s];
    }
  }
  operands.give(layer.result("goes_on"), {std::ranges::max(positions) >= 0 ? 1.0 : 0.0});
  operands.give(layer.updates.at("tokens"), tokens);
  operands.give(layer.updates.at("positions"), positions);
  return output;
}

struct AdvanceWork final : Work {
  Layer layer;

  [[nodiscard]] std::vector<ValueId> reads() const override { return layer.operands(); }

  void tile(std::span<const Work* const> /*wave*/, TableBuilder& builder) const override {
    const auto buffer = [&](std::string_view field) { return builder.stored(layer[field]).buffer; };
    const Variant variant{.stop_tokens =
                              static_cast<int>(builder.value(layer["stop_tokens"]).shape.back())};
    builder.add_operation(
        {.label = label,
         .variant = TaskVariant(variant),
         .shape_of = result,
         .operands = {{kChosen, buffer("input")},
                      {kTokens, buffer("tokens")},
                      {kPositions, buffer("positions")},
                      {kLastPositions, buffer("last_positions")},
                      {kStopTokens, buffer("stop_tokens")},
                      {kOutput, builder.stored(result).buffer},
                      {kGoesOn, builder.stored(layer.result("goes_on")).buffer}}});
    builder.add_task({.rows = static_cast<int>(rows_of(builder.value(result)))}, cost::kTaskNs);
  }
};

void lower(const Layer& layer, Lowering& lowering) {
  AdvanceWork work;
  work.layer = layer;
  lowering.emit(layer, work);
}

}  // namespace

Op advance() {
  return {.name = "advance",
          .fields = {{"input", Field::activation, false, DType::i32},
                     {"tokens", Field::state, false, DType::i32},
                     {"positions", Field::state, false, DType::i32},
                     {"last_positions", Field::table, false, DType::i32},
                     {"stop_tokens", Field::table, false, DType::i32},
                     {"goes_on", Field::result, true}},
          .infer = infer,
          .reference = reference,
          .lower = lower,
          .infer_result = infer_flag};
}

}  // namespace mpk::ops::in_advance
