// take_rows: output[r] = input[rows[r]]
// store:     the state that "output" names = input
#include <algorithm>
#include <cmath>

#include "compiler/lower/convert.h"
#include "compiler/lower/copy.h"
#include "compiler/ops/op.h"
#include "runtime/io/fail.h"

namespace mpk::ops::in_copy {
namespace {

TensorInfo infer_taken(const Layer& layer, const Graph& graph) {
  const Value& input = graph.values[layer["input"]];
  if (input.shape.size() != (input.dtype == DType::i32 ? 1 : 2))
    fail("input {} is {}, but must be [rows, columns], or i32 [rows]", quote(input.name),
         type_and_shape(input));
  TensorInfo output{{}, input.dtype, graph.values[layer["rows"]].shape};
  if (input.dtype != DType::i32) output.shape.push_back(columns_of(input));
  return output;
}

void annotate_taken(const Layer& layer, Graph& graph) {
  graph.values[layer["rows"]].limit_to(rows_of(graph.values[layer["input"]]));
}

Doubles taken(const Layer& layer, const Graph& graph, Operands& operands) {
  const Value& shape = graph.values[layer["input"]];
  const Doubles& input = operands.doubles(layer["input"]);
  const i64 width = columns_of(shape);
  Doubles output;
  for (const double value : operands.doubles(layer["rows"])) {
    const auto row = static_cast<i64>(value);
    for (i64 c = 0; c < width; ++c)
      output.push_back(row >= 0 && row < rows_of(shape) ? input[row * width + c] : NAN);
  }
  return output;
}

TensorInfo infer_stored(const Layer& layer, const Graph& graph) {
  const Value& input = graph.values[layer["input"]];
  const Value& state = graph.values[layer["output"]];
  expect_shape(layer, graph, "input", state.shape, "state " + quote(state.name));
  if (is_float(input.dtype) != is_float(state.dtype)) {
    fail("input {} is {}, but state {} is {}", quote(input.name), to_string(input.dtype),
         quote(state.name), to_string(state.dtype));
  }
  return {{}, state.dtype, state.shape};
}

Doubles stored(const Layer& layer, const Graph& /*graph*/, Operands& operands) {
  return operands.doubles(layer["input"]);
}

void lower(const Layer& layer, Lowering& lowering) {
  CopyWork work;
  work.input = layer["input"];
  work.other = layer["rows"];
  work.form = work.other == kNoValue ? copy::kWhole : copy::kListed;
  if (const DType type = lowering.value(layer.output).dtype;
      lowering.value(work.input).dtype != type)
    work.input = convert(lowering, work.input, type, "the input of " + layer.label);
  lowering.emit(layer, work);
}

}  // namespace

Op take_rows() {
  return {.name = "take_rows",
          .fields = {{"input", Field::table, false, kAnyType},
                     {"rows", Field::activation, false, DType::i32}},
          .infer = infer_taken,
          .reference = taken,
          .lower = lower,
          .annotate = annotate_taken};
}

Op store() {
  return {.name = "store",
          .fields = {{"input", Field::activation, false, kAnyType},
                     {"output", Field::state, false, kAnyType}},
          .infer = infer_stored,
          .reference = stored,
          .lower = lower};
}

}  // namespace mpk::ops::in_copy
