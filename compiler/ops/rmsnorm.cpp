// output = input / sqrt(mean(input^2) + eps) * weight, over the last dimension
#include "compiler/ops/formulas.h"
#include "compiler/work/norm.h"
#include "runtime/io/fail.h"

namespace mpk::ops {
namespace {

TensorInfo infer(const Layer& layer, const Graph& graph) {
  const Value& input = graph.values[layer["input"]];
  expect_shape(layer, graph, "weight", {columns_of(input)}, "input " + quote(input.name));
  return {{}, input.dtype, input.shape};
}

void lower(const Layer& layer, Lowering& lowering) {
  NormWork work;
  work.input = layer["input"];
  work.gain = layer["weight"];
  work.epsilon = static_cast<float>(epsilon_of(layer));
  lowering.emit(layer, work);
}

}  // namespace

Op rmsnorm() {
  return {"rmsnorm",
          {{"input", Field::activation}, {"weight", Field::weight}, {"eps", Field::number, true}},
          infer,
          normalised,
          lower};
}

}  // namespace mpk::ops
