#include "compiler/ops/formulas.h"

#include <algorithm>
#include <cmath>

namespace mpk::ops {

Doubles normalised(const Layer& layer, const Graph& /*graph*/, Operands& operands) {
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

TensorInfo one_id_per_row(const Layer& layer, const Graph& graph) {
  Shape shape = graph.values[layer["input"]].shape;
  shape.pop_back();
  return {{}, DType::i32, shape.empty() ? Shape{1} : shape};
}

int index_of_largest(std::span<const double> values) {
  if (std::ranges::any_of(values, [](double value) { return std::isnan(value); })) return -1;
  const auto largest = std::ranges::max_element(values);
  return std::isfinite(*largest) ? static_cast<int>(largest - values.begin()) : -1;
}

}  // namespace mpk::ops
