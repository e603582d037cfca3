// rmsnorm over each head of a row. The weight has one head's size, and all heads share it.
#include "compiler/lower/heads.h"
#include "compiler/ops/formulas.h"
#include "runtime/io/fail.h"

namespace mpk::ops::in_head_norm {
namespace {

TensorInfo infer(const Layer& layer, const Graph& graph) {
  const Value& input = graph.values[layer["input"]];
  const Value& weight = graph.values[layer["weight"]];
  if (weight.shape.size() != 1 || columns_of(input) % columns_of(weight) != 0) {
    fail("weight {} is {}, but must be [head size], and input {} with {} columns whole heads",
         quote(weight.name), to_string(weight.shape), quote(input.name), columns_of(input));
  }
  return {{}, input.dtype, input.shape};
}

void lower(const Layer& layer, Lowering& lowering) {
  HeadsWork work;
  work.input = layer["input"];
  work.gain = layer["weight"];
  work.head_size = static_cast<int>(columns_of(lowering.value(work.gain)));
  work.epsilon = static_cast<float>(epsilon_of(layer));
  lowering.emit(layer, work);
}

}  // namespace

Op head_norm() {
  return {"head_norm",
          {{"input", Field::activation}, {"weight", Field::weight}, {"eps", Field::number, true}},
          infer,
          normalised,
          lower};
}

}  // namespace mpk::ops::in_head_norm
