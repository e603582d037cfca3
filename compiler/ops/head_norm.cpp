// rmsnorm over each head of a row. A weight has one head's size, and all heads share it.
#include <cmath>
#include <numeric>

#include "compiler/lower/heads.h"
#include "compiler/ops/formulas.h"
#include "runtime/io/fail.h"

namespace mpk::ops::in_head_norm {
namespace {

i64 head_size(const Layer& layer, const std::vector<Value>& values) {
  if (layer["weight"] != kNoValue) return columns_of(values[layer["weight"]]);
  return static_cast<i64>(layer.number("head_size"));
}

TensorInfo infer(const Layer& layer, const Graph& graph) {
  const Value& input = graph.values[layer["input"]];
  if ((layer["weight"] != kNoValue) == layer.numbers.contains("head_size"))
    fail(R"(it takes one of "weight" and "head_size")");
  const i64 size = head_size(layer, graph.values);
  expect_shape(layer, graph, "weight", {size}, "one head");
  if (columns_of(input) % size != 0) {
    fail("input {} has {} columns, which are not whole heads of {}", quote(input.name),
         columns_of(input), size);
  }
  return {{}, input.dtype, input.shape};
}

Doubles reference(const Layer& layer, const Graph& graph, Operands& operands) {
  if (layer["weight"] != kNoValue) return normalised(layer, graph, operands);
  Doubles values = operands.doubles(layer["input"]);
  const i64 size = head_size(layer, graph.values);
  for (i64 first = 0; first < std::ssize(values); first += size) {
    const std::span head = std::span(values).subspan(first, size);
    const double squares = std::inner_product(head.begin(), head.end(), head.begin(), 0.0);
    for (double& value : head)
      value /= std::sqrt(squares / static_cast<double>(size) + epsilon_of(layer));
  }
  return values;
}

void lower(const Layer& layer, Lowering& lowering) {
  HeadsWork work;
  work.input = layer["input"];
  work.norms = true;
  work.gain = layer["weight"];
  work.plus_one = layer["weight"] != kNoValue && layer.number("plus_one", 0) != 0;
  work.head_size = static_cast<int>(head_size(layer, lowering.values()));
  work.epsilon = static_cast<float>(epsilon_of(layer));
  lowering.emit(layer, work);
}

}  // namespace

Op head_norm() {
  return {"head_norm",
          {{"input", Field::activation},
           {"weight", Field::weight, true},
           {"head_size", Field::size, true},
           {"eps", Field::number, true},
           {"plus_one", Field::flag, true}},
          infer,
          reference,
          lower};
}

}  // namespace mpk::ops::in_head_norm
