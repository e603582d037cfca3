// output = input * other, or input * factor
#include "compiler/lower/pointwise.h"
#include "compiler/ops/op.h"
#include "runtime/io/fail.h"

namespace mpk::ops::in_mul {
namespace {

TensorInfo infer(const Layer& layer, const Graph& graph) {
  const Value& input = graph.values[layer["input"]];
  if (layer["other"] != kNoValue) {
    const bool is_row = graph.values[layer["other"]].shape.size() == 1;
    expect_shape(layer, graph, "other", is_row ? Shape{columns_of(input)} : input.shape,
                 "input " + quote(input.name));
  }
  return {{}, input.dtype, input.shape};
}

Doubles reference(const Layer& layer, const Graph& /*graph*/, Operands& operands) {
  Doubles product = operands.doubles(layer["input"]);
  const Doubles other = layer["other"] == kNoValue ? Doubles{layer.number("factor")}
                                                   : operands.doubles(layer["other"]);
  for (size_t i = 0; i < product.size(); ++i) product[i] *= other[i % other.size()];
  return product;
}

void lower(const Layer& layer, Lowering& lowering) {
  PointwiseWork work;
  work.input = layer["input"];
  work.up = layer["other"];
  work.factors = {.gate = pointwise::kIdentity,
                  .one_up_row = work.up != kNoValue && lowering.value(work.up).shape.size() == 1,
                  .constant = static_cast<float>(layer.number("factor", 1))};
  lowering.emit(layer, work);
}

}  // namespace

Op mul() {
  return {
      "mul", {{"input", Field::activation}, {"other", Field::activation}}, infer, reference, lower};
}

Op scale() {
  return {
      "scale", {{"input", Field::activation}, {"factor", Field::real}}, infer, reference, lower};
}

}  // namespace mpk::ops::in_mul
