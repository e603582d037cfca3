// output = input x weight^T [+ bias] [+ residual]
#include "compiler/lower/linear.h"
#include "compiler/lower/dense.h"
#include "compiler/ops/formulas.h"
#include "runtime/io/fail.h"

namespace mpk::ops::in_linear {
namespace {

TensorInfo infer(const Layer& layer, const Graph& graph) {
  const Value& input = graph.values[layer["input"]];
  const Value& weight = graph.values[layer["weight"]];
  if (weight.shape.size() != 2 || columns_of(weight) != columns_of(input)) {
    fail("weight {} is {}, but input {} has {} columns, so it must be [out, {}]",
         quote(weight.name), to_string(weight.shape), quote(input.name), columns_of(input),
         columns_of(input));
  }
  const bool is_exact = weight.dtype == DType::f32 && is_float(input.dtype);
  if (!is_exact) check_linear_types(graph.values, layer["input"], layer["weight"]);
  TensorInfo output{{}, is_exact ? DType::f32 : product_type(input, weight), input.shape};
  output.shape.back() = weight.shape.front();
  expect_shape(layer, graph, "bias", {columns_of(output)}, "weight " + quote(weight.name));
  expect_shape(layer, graph, "residual", output.shape, "the product");
  return output;
}

Doubles reference(const Layer& layer, const Graph& graph, Operands& operands) {
  Doubles output(graph.values[layer.output].elements());
  add_product(operands.doubles(layer["input"]), operands.scaled(layer["weight"]), 0, output);
  for (const ValueId term : {layer["bias"], layer["residual"]}) {
    if (term == kNoValue) continue;
    const Doubles& values = operands.doubles(term);
    for (size_t i = 0; i < output.size(); ++i) output[i] += values[i % values.size()];
  }
  return output;
}

void lower(const Layer& layer, Lowering& lowering) {
  if (const std::optional<DenseWork> work = dense_linear(layer, lowering)) {
    lowering.emit(layer, *work);
  } else {
    lowering.emit(layer, LinearWork::of(layer, lowering));
  }
}

}  // namespace

Op linear() {
  return {"linear",
          {{"input", Field::activation, false, kFloatOrNarrow},
           {"weight", Field::weight, false, kFloatOrNarrow},
           {"bias", Field::weight, true},
           {"residual", Field::activation, true}},
          infer,
          reference,
          lower};
}

}  // namespace mpk::ops::in_linear
