// Each sequence's latest token, and then those that followed the longest and latest earlier match
// of its last few.
#include <algorithm>

#include "compiler/lower/builder.h"
#include "compiler/lower/cost.h"
#include "compiler/ops/op.h"
#include "runtime/io/fail.h"
#include "tasks/sampling/lookup/params.h"

namespace mpk::ops::in_lookup {
namespace {

using namespace mpk::lookup;

TensorInfo infer(const Layer& layer, const Graph& graph) {
  const Value& tokens = graph.values[layer["input"]];
  const std::string because = "input " + quote(tokens.name);
  for (const char* field : {"input", "positions"})
    expect_shape(layer, graph, field, {rows_of(tokens)}, because);
  expect_shape(layer, graph, "history",
               {rows_of(tokens), graph.values[layer["history"]].shape.back()}, because);
  const auto drafts = static_cast<i64>(layer.number("drafts"));
  if (drafts >= kMaxRows) fail("it can draft at most {} tokens, not {}", kMaxRows - 1, drafts);
  return {{}, DType::i32, {rows_of(tokens), drafts + 1}};
}

void annotate(const Layer& layer, Graph& graph) {
  graph.values[layer["positions"]].limit_to(std::max<i64>(
      graph.values[layer["history"]].shape.back() - graph.values[layer.output].shape.back(), 1));
  // So that random tokens have matches.
  for (const char* field : {"input", "history"}) graph.values[layer[field]].limit_to(3);
}

Doubles reference(const Layer& layer, const Graph& graph, mpk::Operands& operands) {
  const i64 context = graph.values[layer["history"]].shape.back();
  Doubles output;
  for (i64 s = 0; const double position : operands.doubles(layer["positions"])) {
    const auto first = operands.doubles(layer["history"]).begin() + s * context;
    Doubles tokens(first, first + std::clamp<i64>(static_cast<i64>(position), 0, context));
    tokens.push_back(operands.doubles(layer["input"])[s++]);
    i64 period = 1;
    for (i64 back = 1, longest = kShortestMatch - 1;
         back < std::ssize(tokens) && longest < kLongestMatch; ++back) {
      const i64 length =
          std::mismatch(tokens.rbegin() + back, tokens.rend(), tokens.rbegin()).second -
          tokens.rbegin();
      if (length > longest) period = back;
      longest = std::max(longest, length);
    }
    for (int row = 0; row <= layer.number("drafts"); ++row) {
      output.push_back(tokens.back());
      tokens.push_back(tokens.end()[-period]);
    }
  }
  return output;
}

struct LookupWork final : Work {
  Layer layer;

  [[nodiscard]] std::vector<ValueId> reads() const override { return layer.operands(); }

  void tile(std::span<const Work* const> /*wave*/, TableBuilder& builder) const override {
    const auto buffer = [&](std::string_view field) { return builder.stored(layer[field]).buffer; };
    const Value& shape = builder.value(result);
    const Variant variant{.rows = static_cast<int>(shape.shape.back())};
    builder.add_operation({.label = label,
                           .variant = TaskVariant(variant),
                           .shape_of = result,
                           .operands = {{kTokens, buffer("input")},
                                        {kPositions, buffer("positions")},
                                        {kHistory, buffer("history")},
                                        {kOutput, builder.stored(result).buffer}},
                           .scalars = {{kContext, builder.value(layer["history"]).shape.back()}}});
    for (int row = 0; row < rows_of(shape); row += variant.rows)
      builder.add_task({row, variant.rows}, cost::kHandOffNs);
  }
};

void lower(const Layer& layer, Lowering& lowering) {
  LookupWork work;
  work.layer = layer;
  lowering.emit(layer, work);
}

}  // namespace

Op lookup() {
  return {.name = "lookup",
          .fields = {{"input", Field::activation, false, DType::i32},
                     {"positions", Field::table, false, DType::i32},
                     {"history", Field::table, false, DType::i32},
                     {"drafts", Field::size}},
          .infer = infer,
          .reference = reference,
          .lower = lower,
          .annotate = annotate};
}

}  // namespace mpk::ops::in_lookup
