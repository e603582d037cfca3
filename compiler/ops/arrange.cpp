// concat: tensors, one after another along an axis
// pad:    each item's integers, and then a constant
// shift:  positions that are further on, unless they are negative
#include <algorithm>
#include <utility>

#include "compiler/lower/copy.h"
#include "compiler/lower/formula_text.h"
#include "compiler/ops/mapped.h"
#include "runtime/io/fail.h"

namespace mpk::ops::in_arrange {
namespace {

/// What `concat` and `pad` extend: the integers of an item.
i64 run_of(const Value& value) {
  if (value.shape.size() > 2)
    fail("{} is {}, but must have one or two sizes", quote(value.name), type_and_shape(value));
  return rows_of(value) / value.shape.front();
}

Shape with_run(const Value& value, i64 run) { return {value.shape.front(), run}; }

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
    output.insert(output.end(), more, layer.number("value"));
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
  IntegersWork work;
  work.input = layer["input"];
  work.other = layer["other"];
  work.fill = static_cast<int>(layer.number("value"));
  work.added = static_cast<int>(layer.number("by"));
  lowering.emit(layer, work);
}

std::vector<ValueId> parts_of(const Layer& layer) {
  const bool is_pair = layer["input"] != kNoValue && layer["other"] != kNoValue;
  if (layer.tensors.empty() || (is_pair ? layer.tensors.size() != 2
                                        : layer["input"] != kNoValue || layer["other"] != kNoValue))
    fail(R"(it takes either "input" and "other", or a list of "inputs")");
  return layer.operands();
}

/// Whether it joins two tensors of integers item by item.
bool joins_items(const Layer& layer, const std::vector<Value>& values) {
  return layer["input"] != kNoValue && values[layer["input"]].dtype == DType::i32 &&
         !layer.numbers.contains("axis");
}

/// Each part is gathered at a place that it has, and the position then chooses among them.
Mapped joined(const Layer& layer, const std::vector<Value>& values) {
  const std::vector<ValueId> parts = parts_of(layer);
  const auto shape_of = [&](ValueId id) {
    return joins_items(layer, values) ? with_run(values[id], run_of(values[id])) : values[id].shape;
  };
  const Value& first = values[parts[0]];
  TensorInfo result{first.name, first.dtype, shape_of(parts[0])};
  const size_t axis = axis_in(layer, {result}, -1);
  result.shape[axis] = 0;
  for (const ValueId part : parts) {
    Shape shape = shape_of(part);
    const i64 size = axis < shape.size() ? std::exchange(shape[axis], result.shape[axis]) : 0;
    if (values[part].dtype != first.dtype || shape != result.shape) {
      fail("{} is {} and {} is {}, but they need one type, and may differ only along axis {}",
           quote(first.name), type_and_shape(first), quote(values[part].name),
           type_and_shape(values[part]), axis);
    }
    result.shape[axis] += size;
  }
  check_size(result);
  Mapping mapping = Mapping::over(result.shape);
  Shape along(result.shape.size());
  along[axis] = 1;
  Terms names{{"p", {mapping.read(strided_view(kNoValue, result.shape, along))}}};
  for (i64 start = 0; const ValueId part : parts) {
    const Shape shape = shape_of(part);
    names["start"] = {mapping.constant(static_cast<double>(start))};
    names["last"] = {mapping.constant(static_cast<double>(shape[axis] - 1))};
    const Term index =
        add_formula(start == 0 ? "min(p, last)" : "clamp(p - start, 0, last)", names, mapping);
    names["own"] = {mapping.gather(indexed_view(part, shape, axis, result.shape), index.node)};
    names["all"] = add_formula(start == 0 ? "own" : "where(p < start, all, own)", names, mapping);
    start += shape[axis];
  }
  mapping.result = names["all"].node;
  mapping.prune();
  return {mapping, result};
}

void lower_joined(const Layer& layer, Lowering& lowering) {
  const Mapping mapping = joined(layer, lowering.values()).mapping;
  if (joins_items(layer, lowering.values())) {
    lower(layer, lowering);
  } else if (layer["input"] == kNoValue || layer.numbers.contains("axis") ||
             lowering.value(layer.output).dtype != lowering.value(layer["input"]).dtype) {
    emit_mapping(layer, mapping, lowering);
  } else {  // Whole pieces of two rows move faster than single values.
    CopyWork work;
    work.input = layer["input"];
    work.other = layer["other"];
    work.form = copy::kJoined;
    lowering.emit(layer, work);
    lowering.describe(layer.output, mapping);
  }
}

}  // namespace

Op concat() {
  return mapped_op<joined>("concat",
                           {{"input", Field::table, true, kAnyType},
                            {"other", Field::table, true, kAnyType},
                            {"inputs", Field::operands, true, kAnyType},
                            {"axis", Field::integer, true}},
                           lower_joined);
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

}  // namespace mpk::ops::in_arrange
