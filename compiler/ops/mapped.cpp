#include "compiler/ops/mapped.h"

#include <algorithm>
#include <cmath>

#include "compiler/lower/formula_text.h"
#include "runtime/io/fail.h"
#include "tasks/rowwise/formula/rows.h"

namespace mpk {
namespace {

i64 elements_in(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), i64{1}, std::multiplies<>());
}

/// A tensor that is added whole to another may be a residual stream.
void mark_added(Mapping& mapping) {
  for (const Node& node : mapping.nodes) {
    if (node.code != formula::kAdd) continue;
    for (const auto& [term, other] : {std::pair{node.a, node.b}, {node.b, node.a}}) {
      if (mapping.nodes[term].code != formula::kRead ||
          mapping.nodes[other].code == formula::kConstant)
        continue;
      View& view = mapping.views[mapping.nodes[term].c];
      view.added |= view.is_whole(mapping.rows * mapping.columns);
    }
  }
}

struct ReferenceOperands {
  std::map<ValueId, const Doubles*> tensors;

  [[nodiscard]] double load(const formula::Walk& walk, formula::Place place) const {
    return (*tensors.at(walk.operand))[i64{place.row} * walk.width + place.column];
  }
  static double bad_index(int /*index*/) { return NAN; }
};

}  // namespace

std::vector<NamedOperand> named_operands(const Layer& layer) {
  std::vector<NamedOperand> operands;
  operands.reserve(layer.tensors.size());
  for (const auto& [name, id] : layer.tensors) operands.push_back({name, id});
  return operands;
}

void Mapped::round_to_integers() {
  result.dtype = DType::i32;
  mapping.result = mapping.apply(formula::kTrunc, mapping.result);
  mapping.prune();
}

Mapped map_formula(std::string_view text, std::vector<NamedOperand> operands,
                   const Constants& constants, const std::vector<Value>& values) {
  const std::vector<std::string> order = names_in_formula(text);
  std::ranges::sort(operands, {}, [&](const NamedOperand& operand) {
    return std::ranges::find(order, operand.name) - order.begin();
  });
  TensorInfo result{{}, DType::f32, {1}};
  i64 largest = 0;
  for (NamedOperand& operand : operands) {
    const Value& value = values[operand.value];
    if (std::ranges::count(order, operand.name) == 0)
      fail("the formula does not use its input {}", quote(operand.name));
    if (operand.shape.empty()) operand.shape = value.shape;
    const std::optional<Shape> both = broadcast(result.shape, operand.shape);
    if (!both) {
      fail("input {} is {}, which does not broadcast with the others' {}", quote(value.name),
           to_string(operand.shape), to_string(result.shape));
    }
    result.shape = *both;
    check_size(result);
    if (!is_float(value.dtype) || elements_in(operand.shape) <= largest) continue;
    largest = elements_in(operand.shape);
    result.dtype = value.dtype;
  }

  Mapping mapping = Mapping::over(result.shape);
  Terms names;
  for (const auto& [name, number] : constants) names[name] = {mapping.constant(number)};
  for (const auto& [name, value, shape, own_strides, offset] : operands) {
    const Shape strides =
        own_strides.empty() ? broadcast_strides(shape, result.shape) : own_strides;
    names[name] = {mapping.read(strided_view(value, result.shape, strides, offset)),
                   shape.back() > 1};
  }
  const Term term = add_formula(text, names, mapping);
  mapping.result = term.node;
  mapping.prune();
  mapping.reduced = !term.spans_row && mapping.reduces();
  if (mapping.reduced) result.shape.back() = 1;
  mark_added(mapping);
  return {mapping, result};
}

TensorInfo checked_result(const Mapped& mapped, const std::vector<Value>& values) {
  const Mapping& mapping = mapped.mapping;
  check_size(mapped.result);
  if (mapping.nodes.size() > formula::kMaxSteps || mapping.views.size() > formula::kMaxWalks) {
    fail("it has {} steps and reads {} tensors, which is past the limits of {} and {}",
         mapping.nodes.size(), mapping.views.size(), formula::kMaxSteps, formula::kMaxWalks);
  }
  if (!mapping.program(tensors_among(values)) || !mapping.target_in(columns_of(mapped.result)))
    fail("it is too large: it may run over {} rows, with strides below 2^31", kMaxSize);
  return mapped.result;
}

size_t axis_in(const Layer& layer, const Value& tensor, int otherwise) {
  const auto axis = static_cast<i64>(layer.number("axis", otherwise));
  const i64 rank = std::ssize(tensor.shape);
  if (axis < -rank || axis >= rank)
    fail("{} is {}, which has no axis {}", quote(tensor.name), to_string(tensor.shape), axis);
  return axis < 0 ? axis + rank : axis;
}

void take_axis(const View& view, i64 rows, i64 columns, ValueId result, Graph& graph) {
  const Value& source = graph.values[view.value];
  Value& value = graph.values[result];
  if (source.axis() == kNoAxis) return;
  // Each item of the result must read only the same item of the source.
  const i64 items = source.shape.front();
  const i64 item = static_cast<i64>(source.elements()) / items;
  const bool has_rows = value.shape.size() > 1 || value.dtype == DType::i32;
  const auto parts = has_rows && value.shape.front() == items && rows % items == 0
                         ? split_digits(view.digits, rows / items * columns)
                         : std::nullopt;
  if (!parts || (items > 1 && parts->second != Digits{{items, item}}) ||
      View{view.value, view.offset, parts->first, view.indexed}.last() >= item) {
    expect_whole(source);
  } else if (value.axes.emplace(0, source.axis()).first->second != source.axis()) {
    fail("{} has another axis than the layer's other operands", quote(source.name));
  }
}

void annotate_mapping(const Mapping& mapping, ValueId result, Graph& graph) {
  for (const View& view : mapping.views) {
    if (view.value != kNoValue) take_axis(view, mapping.rows, mapping.columns, result, graph);
  }
  const auto limit = [&](int index, const View& view) {
    const Node& node = mapping.nodes[index];
    if (node.code == formula::kRead)
      graph.values[mapping.views[node.c].value].limit_to(view.indexed.size);
  };
  for (const Node& node : mapping.nodes) {
    if (node.code == formula::kGather) limit(node.a, mapping.views[node.c]);
  }
  if (!mapping.target) return;
  limit(mapping.target_index, *mapping.target);
  const Node& index = mapping.nodes[mapping.target_index];
  graph.values[mapping.views[index.c].value].distinct = true;
}

Doubles evaluate_mapping(const Mapping& mapping, const Graph& graph, Operands& operands) {
  const formula::Program program = mapping.program(tensors_among(graph.values)).value();
  ReferenceOperands source;
  for (const ValueId id : mapping.reads()) source.tensors[id] = &operands.doubles(id);
  formula::Rows<double, ReferenceOperands> rows(program, source, 0, program.columns);
  if (!mapping.target) {
    Doubles output;
    output.reserve(mapping.elements());
    for (int row = 0; row < mapping.rows; ++row) {
      const std::span<const double> results = rows.evaluate(row);
      output.insert(output.end(), results.begin(),
                    mapping.reduced ? results.begin() + 1 : results.end());
    }
    return output;
  }
  Doubles state = operands.doubles(mapping.target->value);
  const formula::Walk walk =
      mapping.target_in(columns_of(graph.values[mapping.target->value])).value().walk;
  formula::Places places(walk, 0, program.columns);
  for (int row = 0; row < mapping.rows; ++row) {
    const std::span<const double> results = rows.evaluate(row);
    places.go_to_row(row);
    for (int c = 0; c < program.columns; ++c) {
      const int index = formula::to_integer(rows.values_of(mapping.target_index)[c]);
      if (index < 0 || index >= walk.indexed.size) continue;
      const formula::Place place = places.at(c, index);
      state[i64{place.row} * walk.width + place.column] = results[c];
    }
  }
  return state;
}

}  // namespace mpk
