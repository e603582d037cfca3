// output = input + residual
#include "compiler/lower/linear.h"
#include "compiler/lower/pointwise.h"
#include "compiler/ops/op.h"
#include "runtime/io/fail.h"

namespace mpk::ops::in_residual {
namespace {

TensorInfo infer(const Layer& layer, const Graph& graph) {
  const Value& input = graph.values[layer["input"]];
  expect_shape(layer, graph, "residual", input.shape, "input " + quote(input.name));
  return {{}, input.dtype, input.shape};
}

Doubles reference(const Layer& layer, const Graph& /*graph*/, Operands& operands) {
  Doubles sum = operands.doubles(layer["input"]);
  const Doubles& residual = operands.doubles(layer["residual"]);
  for (size_t i = 0; i < sum.size(); ++i) sum[i] += residual[i];
  return sum;
}

/// Makes the addition the last act of the work that produces `term`, if that has room for it.
template <class Producer>
bool fuse(const Layer& layer, Lowering& lowering, ValueId term, ValueId other) {
  const auto* producer = lowering.absorbable<Producer>(term);
  if (producer == nullptr || producer->residual != kNoValue) return false;
  Producer work = *producer;
  work.residual = other;
  lowering.emit(layer, work);
  return true;
}

void lower(const Layer& layer, Lowering& lowering) {
  const ValueId input = layer["input"];
  const ValueId residual = layer["residual"];
  if (fuse<LinearWork>(layer, lowering, input, residual) ||
      fuse<LinearWork>(layer, lowering, residual, input) ||
      fuse<PointwiseWork>(layer, lowering, input, residual) ||
      fuse<PointwiseWork>(layer, lowering, residual, input)) {
    return;
  }
  PointwiseWork work;
  work.input = input;
  work.residual = residual;
  lowering.emit(layer, work);
}

}  // namespace

Op residual() {
  return {"residual",
          {{"input", Field::activation}, {"residual", Field::activation}},
          infer,
          reference,
          lower};
}

}  // namespace mpk::ops::in_residual
