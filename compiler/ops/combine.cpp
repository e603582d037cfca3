// output[token] = sum over j of weights[token, j] x input[token, j] [+ residual]
#include "compiler/lower/combine.h"
#include "compiler/ops/formulas.h"
#include "runtime/io/fail.h"

namespace mpk::ops::in_combine {
namespace {

TensorInfo infer(const Layer& layer, const Graph& graph) {
  const Value& input = graph.values[layer["input"]];
  if (input.shape.size() < 3)
    fail("input {} is {}, but must be [tokens, terms, columns]", quote(input.name),
         to_string(input.shape));
  TensorInfo output{{}, input.dtype, {input.shape.begin(), input.shape.end() - 1}};
  expect_shape(layer, graph, "weights", output.shape, "input " + quote(input.name));
  output.shape.back() = columns_of(input);
  expect_shape(layer, graph, "residual", output.shape, "the sum");
  return output;
}

Doubles reference(const Layer& layer, const Graph& graph, Operands& operands) {
  const Doubles& input = operands.doubles(layer["input"]);
  const Doubles& weights = operands.doubles(layer["weights"]);
  const Value& result = graph.values[layer.output];
  const i64 width = columns_of(result);
  const i64 terms = columns_of(graph.values[layer["weights"]]);
  Doubles sums = residual_or_zeros(layer, graph, operands);
  for (i64 i = 0; i < std::ssize(input); ++i)
    sums[i / width / terms * width + i % width] += weights[i / width] * input[i];
  return sums;
}

struct CombineWork final : Work {
  ValueId input = kNoValue;
  ValueId weights = kNoValue;

  [[nodiscard]] std::vector<ValueId> reads() const override { return {input, weights}; }

  void tile(std::span<const Work* const> /*wave*/, TableBuilder& builder) const override {
    add_combine_operation(*this,
                          {builder.stored(input), builder.stored(weights),
                           static_cast<int>(columns_of(builder.value(weights)))},
                          builder);
  }
};

void lower(const Layer& layer, Lowering& lowering) {
  CombineWork work;
  work.input = layer["input"];
  work.weights = layer["weights"];
  work.residual = layer["residual"];
  lowering.emit(layer, work);
}

}  // namespace

Op combine() {
  return {"combine",
          {{"input", Field::activation},
           {"weights", Field::activation},
           {"residual", Field::activation, true}},
          infer,
          reference,
          lower};
}

}  // namespace mpk::ops::in_combine
