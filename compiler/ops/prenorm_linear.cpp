// output = input x weight^T in TF32, and squares[r] = sum of input[r]^2, for a norm to apply later
#include "compiler/lower/matmul.h"
#include "compiler/ops/formulas.h"
#include "runtime/io/fail.h"

namespace mpk::ops::in_prenorm_linear {
namespace {

TensorInfo infer(const Layer& layer, const Graph& graph) {
  const Value& input = graph.values[layer["input"]];
  const i64 width = rows_of(graph.values[layer["weight"]]);
  expect_shape(layer, graph, "weight", {width, columns_of(input)}, "input " + quote(input.name));
  TensorInfo output{{}, DType::f32, input.shape};
  output.shape.back() = width;
  return output;
}

std::optional<TensorInfo> infer_squares(std::string_view /*field*/, const Layer& layer,
                                        const Graph& graph) {
  TensorInfo squares{{}, DType::f32, graph.values[layer["input"]].shape};
  squares.shape.back() = 1;
  return squares;
}

Doubles reference(const Layer& layer, const Graph& graph, Operands& operands) {
  const Doubles& input = operands.doubles(layer["input"]);
  const Value& shape = graph.values[layer["input"]];
  Doubles output(graph.values[layer.output].elements());
  add_product(input, operands.scaled(layer["weight"]), 0, output);
  Doubles squares(rows_of(shape));
  for (size_t i = 0; i < input.size(); ++i) squares[i / columns_of(shape)] += input[i] * input[i];
  operands.give(layer.result("squares"), std::move(squares));
  return output;
}

void lower(const Layer& layer, Lowering& lowering) {
  MatmulWork work;
  work.input = layer["input"];
  work.weight = layer["weight"];
  work.squares = layer.result("squares");
  lowering.emit(layer, work);
}

}  // namespace

Op prenorm_linear() {
  return {.name = "prenorm_linear",
          .fields = {{"input", Field::activation, false, DType::bf16},
                     {"weight", Field::weight, false, DType::f32},
                     {"squares", Field::result}},
          .infer = infer,
          .reference = reference,
          .lower = lower,
          .infer_result = infer_squares};
}

}  // namespace mpk::ops::in_prenorm_linear
