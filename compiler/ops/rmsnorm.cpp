// output = input / sqrt(mean(input^2) + eps) * weight, over the last dimension
#include <cmath>

#include "compiler/ops/op.h"
#include "compiler/work/norm.h"
#include "runtime/io/fail.h"

namespace mpk::ops {
namespace {

double epsilon_of(const Layer& layer) {
  return layer.numbers.contains("eps") ? layer.numbers.at("eps") : 1e-6;
}

TensorInfo infer(const Layer& layer, const Graph& graph) {
  const Value& input = graph.values[layer["input"]];
  expect_shape(layer, graph, "weight", {columns_of(input)}, "input " + quote(input.name));
  return {{}, input.dtype, input.shape};
}

Doubles reference(const Layer& layer, const Graph& /*graph*/, Operands& operands) {
  Doubles values = operands.doubles(layer["input"]);
  const Doubles& gain = operands.doubles(layer["weight"]);
  for (size_t row = 0; row < values.size(); row += gain.size()) {
    double squares = 0;
    for (size_t c = 0; c < gain.size(); ++c) squares += values[row + c] * values[row + c];
    const double rms = std::sqrt(squares / static_cast<double>(gain.size()) + epsilon_of(layer));
    for (size_t c = 0; c < gain.size(); ++c) values[row + c] *= gain[c] / rms;
  }
  return values;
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
          reference,
          lower};
}

}  // namespace mpk::ops
