// output = silu(gate) * up or gelu(gate) * up, from two tensors or from the halves of one
#include <cmath>
#include <numbers>

#include "compiler/lower/linear.h"
#include "compiler/lower/pointwise.h"
#include "compiler/ops/op.h"
#include "runtime/io/fail.h"

namespace mpk::ops::in_gated {
namespace {

struct Sides {
  ValueId gate, up;
  int up_column;
};

Sides sides_of(const Layer& layer, const TensorInfo& output) {
  if (layer["input"] == kNoValue) return {layer["gate"], layer["up"], 0};
  return {layer["input"], layer["input"], static_cast<int>(columns_of(output))};
}

pointwise::Gates gate_of(const Layer& layer) {
  if (layer.op->name == "silu_mul") return pointwise::kSilu;
  const auto word = layer.words.find("approximate");
  if (word == layer.words.end() || word->second == "none") return pointwise::kGelu;
  if (word->second == "tanh") return pointwise::kTanhGelu;
  fail(R"("approximate" must be "none" or "tanh", but it is {})", quote(word->second));
}

double activated(pointwise::Gates gate, double x) {
  if (gate == pointwise::kSilu) return x / (1 + std::exp(-x));
  if (gate == pointwise::kGelu) return x * std::erfc(-x / std::numbers::sqrt2) / 2;
  return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
}

TensorInfo infer(const Layer& layer, const Graph& graph) {
  gate_of(layer);
  const bool halves = layer["input"] != kNoValue;
  if (layer.tensors.size() != (halves ? 1 : 2)) {
    fail(R"(it takes either "gate" and "up", or one "input" that holds both)");
  }
  const Value& first = graph.values[layer[halves ? "input" : "gate"]];
  expect_shape(layer, graph, "up", first.shape, "gate " + quote(first.name));
  if (halves && columns_of(first) % 2 != 0) {
    fail("input {} has {} columns, which do not make two halves", quote(first.name),
         columns_of(first));
  }
  TensorInfo output{{}, first.dtype, first.shape};
  if (halves) output.shape.back() /= 2;
  return output;
}

Doubles reference(const Layer& layer, const Graph& graph, Operands& operands) {
  const Value& result = graph.values[layer.output];
  const Sides sides = sides_of(layer, result);
  const Doubles& gate = operands.doubles(sides.gate);
  const Doubles& up = operands.doubles(sides.up);
  const i64 width = columns_of(result);
  const pointwise::Gates function = gate_of(layer);
  Doubles output(result.elements());
  for (i64 i = 0; i < std::ssize(output); ++i) {
    const i64 at = i / width * (width + sides.up_column) + i % width;
    output[i] = activated(function, gate[at]) * up[at + sides.up_column];
  }
  return output;
}

void lower(const Layer& layer, Lowering& lowering) {
  const Sides sides = sides_of(layer, lowering.value(layer.output));
  const auto* gate = lowering.absorbable<LinearWork>(sides.gate);
  const auto* up = lowering.absorbable<LinearWork>(sides.up);
  const auto is_bare = [](const LinearWork* work) {
    return work != nullptr && !work->gated() && work->residual == kNoValue;
  };
  if (gate_of(layer) == pointwise::kSilu && is_bare(gate) && is_bare(up) &&
      gate->merge_key() == up->merge_key()) {
    LinearWork work = *gate;
    work.up = up->main;
    work.up.first_row = sides.up_column;
    if (up != gate) work.label += " + " + up->own_label;
    lowering.emit(layer, work);
    return;
  }
  PointwiseWork work;
  work.input = sides.gate;
  work.up = sides.up;
  work.up_column = sides.up_column;
  work.factors.gate = gate_of(layer);
  lowering.emit(layer, work);
}

}  // namespace

Op silu_mul() {
  return {"silu_mul",
          {{"input", Field::activation, true},
           {"gate", Field::activation, true},
           {"up", Field::activation, true}},
          infer,
          reference,
          lower};
}

Op gelu_mul() {
  Op op = silu_mul();
  op.name = "gelu_mul";
  op.fields.push_back({"approximate", Field::word, true});
  return op;
}

}  // namespace mpk::ops::in_gated
