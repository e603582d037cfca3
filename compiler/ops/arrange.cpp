// concat: each row of the input, and then that of the other
// slice:  some rows of each item
// pad:    each item's integers, and then a constant
// shift:  positions that are further on, unless they are negative
#include <algorithm>

#include "compiler/lower/copy.h"
#include "compiler/ops/op.h"
#include "runtime/io/fail.h"

namespace mpk::ops::in_arrange {
namespace {

/// What `concat` and `pad` extend: a row of floats, or an item of integers.
i64 run_of(const Value& value) {
  if (value.dtype != DType::i32) return columns_of(value);
  if (value.shape.size() > 2)
    fail("{} is {}, but must have one or two sizes", quote(value.name), type_and_shape(value));
  return rows_of(value) / value.shape.front();
}

Shape with_run(const Value& value, i64 run) {
  Shape shape = value.shape;
  if (value.dtype == DType::i32) shape.resize(2);
  shape.back() = run;
  return shape;
}

TensorInfo infer_joined(const Layer& layer, const Graph& graph) {
  const Value& input = graph.values[layer["input"]];
  const Value& other = graph.values[layer["other"]];
  const i64 run = run_of(input) + run_of(other);
  if (other.dtype != input.dtype || with_run(other, run) != with_run(input, run)) {
    fail("input {} is {} and other {} is {}, but they may differ only in their last size",
         quote(input.name), type_and_shape(input), quote(other.name), type_and_shape(other));
  }
  return {{}, input.dtype, with_run(input, run)};
}

TensorInfo infer_padded(const Layer& layer, const Graph& graph) {
  const Value& input = graph.values[layer["input"]];
  const auto size = static_cast<i64>(layer.number("size"));
  if (size < run_of(input))
    fail("size is {}, but input {} is {}", size, quote(input.name), type_and_shape(input));
  return {{}, DType::i32, with_run(input, size)};
}

Doubles extended(const Layer& layer, const Graph& graph, Operands& operands) {
  const Doubles& input = operands.doubles(layer["input"]);
  const i64 own = run_of(graph.values[layer["input"]]);
  const i64 more = run_of(graph.values[layer.output]) - own;
  Doubles output;
  for (i64 item = 0; item * own < std::ssize(input); ++item) {
    std::copy_n(&input[item * own], own, std::back_inserter(output));
    for (i64 i = item * more; i < (item + 1) * more; ++i)
      output.push_back(layer["other"] == kNoValue ? layer.number("value")
                                                  : operands.doubles(layer["other"])[i]);
  }
  return output;
}

TensorInfo infer_sliced(const Layer& layer, const Graph& graph) {
  const Value& input = graph.values[layer["input"]];
  const auto count = static_cast<i64>(layer.number("count", 1));
  const i64 end = static_cast<i64>(layer.number("first")) + count;
  if (input.shape.size() != 3 || input.shape[1] < end) {
    fail("input {} is {}, but must be [items, rows, columns] with at least {} rows",
         quote(input.name), to_string(input.shape), end);
  }
  if (!layer.numbers.contains("count")) return {{}, input.dtype, {input.shape[0], input.shape[2]}};
  return {{}, input.dtype, {input.shape[0], count, input.shape[2]}};
}

Doubles sliced(const Layer& layer, const Graph& graph, Operands& operands) {
  const Shape& shape = graph.values[layer["input"]].shape;
  const auto first = static_cast<i64>(layer.number("first"));
  Doubles output;
  for (i64 item = 0; item < shape[0]; ++item) {
    std::copy_n(&operands.doubles(layer["input"])[(item * shape[1] + first) * shape[2]],
                static_cast<i64>(layer.number("count", 1)) * shape[2], std::back_inserter(output));
  }
  return output;
}

TensorInfo infer_shifted(const Layer& layer, const Graph& graph) {
  const Value& input = graph.values[layer["input"]];
  if (input.row_starts != kNoValue)
    fail("input {} has row starts, which its result would lack", quote(input.name));
  return {{}, DType::i32, input.shape};
}

Doubles shifted(const Layer& layer, const Graph& /*graph*/, Operands& operands) {
  Doubles positions = operands.doubles(layer["input"]);
  for (double& position : positions) position += position < 0 ? 0 : layer.number("by");
  return positions;
}

void lower(const Layer& layer, Lowering& lowering) {
  const DType type = lowering.value(layer["input"]).dtype;
  if (lowering.value(layer.output).dtype != type)
    fail("{}: its output has the type of its input", layer.label);
  if (type == DType::i32) {
    IntegersWork work;
    work.input = layer["input"];
    work.other = layer["other"];
    work.fill = static_cast<int>(layer.number("value"));
    work.added = static_cast<int>(layer.number("by"));
    lowering.emit(layer, work);
    return;
  }
  CopyWork work;
  work.input = layer["input"];
  work.other = layer["other"];
  work.form = work.other == kNoValue ? copy::kSliced : copy::kJoined;
  work.first_row = static_cast<int>(layer.number("first"));
  lowering.emit(layer, work);
}

}  // namespace

Op concat() {
  return {"concat",
          {{"input", Field::activation, false, kAnyType},
           {"other", Field::activation, false, kAnyType}},
          infer_joined,
          extended,
          lower};
}

Op pad() {
  return {"pad",
          {{"input", Field::activation, false, DType::i32},
           {"size", Field::size},
           {"value", Field::index}},
          infer_padded,
          extended,
          lower};
}

Op shift() {
  return {"shift",
          {{"input", Field::activation, false, DType::i32}, {"by", Field::index}},
          infer_shifted,
          shifted,
          lower};
}

Op slice() {
  return {"slice",
          {{"input", Field::activation}, {"first", Field::index}, {"count", Field::size, true}},
          infer_sliced,
          sliced,
          lower};
}

}  // namespace mpk::ops::in_arrange
