// output = input / sqrt(mean(input^2) + eps) * weight, over the last dimension. A layer norm
// first takes the mean from its input, and adds a bias at the end.
#include <cmath>
#include <numeric>

#include "compiler/lower/norm.h"
#include "compiler/ops/formulas.h"
#include "compiler/ops/mapped.h"
#include "runtime/io/fail.h"

namespace mpk::ops::in_norms {
namespace {

TensorInfo infer(const Layer& layer, const Graph& graph) {
  const Value& input = graph.values[layer["input"]];
  expect_shape(layer, graph, "weight", {columns_of(input)}, "input " + quote(input.name));
  expect_shape(layer, graph, "bias", {columns_of(input)}, "input " + quote(input.name));
  return {{}, input.dtype, input.shape};
}

double epsilon_for(const Layer& layer) {
  return layer.op->name == "layernorm" ? layer.number("eps", 1e-5) : epsilon_of(layer);
}

Doubles standardised(const Layer& layer, const Graph& /*graph*/, Operands& operands) {
  Doubles values = operands.doubles(layer["input"]);
  const Doubles& gain = operands.doubles(layer["weight"]);
  const Doubles bias =
      layer["bias"] == kNoValue ? Doubles(gain.size()) : operands.doubles(layer["bias"]);
  const auto count = static_cast<double>(gain.size());
  for (size_t first = 0; first < values.size(); first += gain.size()) {
    const std::span row = std::span(values).subspan(first, gain.size());
    const double mean = std::accumulate(row.begin(), row.end(), 0.0) / count;
    for (double& value : row) value -= mean;
    const double variance = std::inner_product(row.begin(), row.end(), row.begin(), 0.0) / count;
    const double deviation = std::sqrt(variance + epsilon_for(layer));
    for (size_t c = 0; c < row.size(); ++c) row[c] = row[c] / deviation * gain[c] + bias[c];
  }
  return values;
}

Mapping as_formula(const Layer& layer, const std::vector<Value>& values) {
  const std::string x = layer.op->name == "layernorm" ? "(input - mean(input))" : "input";
  const std::string text = x + " * rsqrt(mean(" + x + " ** 2) + eps) * " +
                           (layer.number("plus_one", 0) != 0 ? "(1 + weight)" : "weight") +
                           (layer["bias"] == kNoValue ? "" : " + bias");
  return map_formula(text, named_operands(layer), {{"eps", epsilon_for(layer)}}, values).mapping;
}

template <class Kind>
void lower(const Layer& layer, Lowering& lowering) {
  Kind work;
  work.input = layer["input"];
  work.gain = layer["weight"];
  work.bias = layer["bias"];
  work.epsilon = static_cast<float>(epsilon_for(layer));
  work.plus_one = layer.number("plus_one", 0) != 0;
  lowering.emit(layer, work);
  // A 16-bit linear has its own way to take in an RMS norm.
  if (std::is_same_v<Kind, LayerNormWork> || lowering.value(layer.output).dtype == DType::f32)
    lowering.describe(layer.output, as_formula(layer, lowering.values()));
}

}  // namespace

Op rmsnorm() {
  return {"rmsnorm",
          {{"input", Field::activation},
           {"weight", Field::weight},
           {"eps", Field::number, true},
           {"plus_one", Field::flag, true}},
          infer,
          normalised,
          lower<NormWork>};
}

Op layernorm() {
  return {"layernorm",
          {{"input", Field::activation},
           {"weight", Field::weight},
           {"bias", Field::weight, true},
           {"eps", Field::number, true}},
          infer,
          standardised,
          lower<LayerNormWork>};
}

}  // namespace mpk::ops::in_norms
