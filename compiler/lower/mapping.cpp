#include "compiler/lower/mapping.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "tasks/rowwise/formula/rows.h"

namespace mpk {
namespace {

using formula::arity;
using formula::has_walk;

/// The node with its arguments renumbered.
Node renumbered(Node node, const std::vector<int>& numbers) {
  if (arity(node.code) > 0) node.a = numbers[node.a];
  if (arity(node.code) > 1) node.b = numbers[node.b];
  if (arity(node.code) > 2) node.c = numbers[node.c];
  return node;
}

bool is_same_node(const Node& x, const Node& y) {
  return x.code == y.code && x.a == y.a && x.b == y.b && x.c == y.c &&
         std::bit_cast<u64>(x.number) == std::bit_cast<u64>(y.number);
}

}  // namespace

Mapping Mapping::over(const Shape& shape) {
  Mapping mapping{.columns = shape.back()};
  for (const i64 size : std::span(shape).first(shape.size() - 1)) mapping.rows *= size;
  return mapping;
}

Mapping Mapping::of(const View& view, const Shape& shape) {
  Mapping mapping = over(shape);
  mapping.result = mapping.read(view);
  return mapping;
}

int Mapping::add(Node node) {
  if (formula::is_function(node.code)) {
    const auto is_known = [&](int place, int index) {
      return place >= arity(node.code) || nodes[index].code == formula::kConstant;
    };
    if (node.code == formula::kWhere && is_known(0, node.a))
      return nodes[node.a].number != 0 ? node.b : node.c;
    if (is_known(0, node.a) && is_known(1, node.b) && is_known(2, node.c)) {
      double number = 0;
      formula::apply_each(node.code, &nodes[node.a].number, &nodes[node.b].number,
                          &nodes[node.c].number, std::span(&number, 1));
      node = {.number = number};
    }
  }
  const auto found = std::ranges::find_if(nodes, std::bind_front(is_same_node, node));
  if (found != nodes.end()) return static_cast<int>(found - nodes.begin());
  nodes.push_back(node);
  return static_cast<int>(nodes.size()) - 1;
}

int Mapping::add_view(const View& view) {
  for (size_t i = 0; i < views.size(); ++i) {
    View& known = views[i];
    if (known.value != view.value || known.offset != view.offset || known.digits != view.digits ||
        known.indexed != view.indexed)
      continue;
    known.added |= view.added;
    known.shared |= view.shared;
    return static_cast<int>(i);
  }
  views.push_back(view);
  return static_cast<int>(views.size()) - 1;
}

int Mapping::read(const View& view) {
  return add(
      {.code = view.value == kNoValue ? formula::kPosition : formula::kRead, .c = add_view(view)});
}

int Mapping::gather(const View& view, int index) {
  return add({.code = formula::kGather, .a = index, .c = add_view(view)});
}

void Mapping::prune() {
  const Mapping old = *this;
  nodes.clear();
  views.clear();
  std::vector<int> numbers(old.nodes.size(), formula::kNoStep);
  const auto keep = [&](const auto& self, int index) -> int {
    if (numbers[index] != formula::kNoStep) return numbers[index];
    const Node& node = old.nodes[index];
    const std::array arguments{node.a, node.b, node.c};
    for (const int argument : std::span(arguments).first(arity(node.code))) self(self, argument);
    Node kept = renumbered(node, numbers);
    if (has_walk(node.code)) kept.c = add_view(old.views[node.c]);
    nodes.push_back(kept);
    return numbers[index] = static_cast<int>(nodes.size()) - 1;
  };
  if (target) target_index = keep(keep, target_index);
  result = keep(keep, result);
  if (result + 1 < std::ssize(nodes)) {  // The index needed it first.
    nodes.push_back(nodes[result]);
    result = static_cast<int>(nodes.size()) - 1;
  }
}

bool Mapping::reduces() const {
  return std::ranges::any_of(nodes, formula::is_reduction, &Node::code);
}

bool Mapping::is_view() const {
  return nodes.size() == 1 && nodes[0].code == formula::kRead && !target;
}

std::vector<ValueId> Mapping::reads() const {
  std::vector<ValueId> ids;
  for (const View& view : views) {
    if (view.value != kNoValue && std::ranges::count(ids, view.value) == 0)
      ids.push_back(view.value);
  }
  return ids;
}

std::vector<int> Mapping::append(const Mapping& other,
                                 const std::function<int(const Node&)>& follow) {
  std::vector<int> numbers;
  for (const Node& node : other.nodes) {
    const Node own = renumbered(node, numbers);
    numbers.push_back(has_walk(own.code) ? follow(own) : add(own));
  }
  return numbers;
}

/// A reduction stays one only if both formulas have the same rows.
std::optional<View> Mapping::through_rows(const View& view, const Mapping& producer) const {
  const View own_row = producer.reduced ? strided_view(view.value, {rows, columns}, {1, 0})
                                        : whole_view(view.value, rows * columns);
  if (target || rows != producer.rows || columns != producer.columns || view.offset != 0 ||
      view.digits != own_row.digits)
    return std::nullopt;
  return whole_view(view.value, rows * columns);
}

std::optional<Mapping> Mapping::inlined(int view, const Mapping& producer) const {
  if (producer.target || (views[view].indexed.size > 0 && !producer.is_view())) return std::nullopt;
  if (producer.reduced && columns == 1 && producer.columns > 1 && !reduces() && !target) {
    Mapping widened = *this;
    widened.columns = producer.columns;
    widened.reduced = true;
    for (View& each : widened.views) {
      const View repeated = strided_view(each.value, {rows, producer.columns}, {1, 0});
      const std::optional<View> stretched = compose(repeated, each);
      if (!stretched) return std::nullopt;
      each = *stretched;
    }
    return widened.inlined(view, producer);
  }
  const std::optional<View> outer =
      producer.reduces() ? through_rows(views[view], producer) : views[view];
  if (!outer) return std::nullopt;
  std::vector<View> composed;
  for (const View& inner : producer.views) {
    std::optional<View> both = compose(*outer, inner);
    if (!both) return std::nullopt;
    both->shared |= views[view].shared;
    both->added |= views[view].added && producer.is_view();
    composed.push_back(*both);
  }

  Mapping merged{.rows = rows, .columns = columns, .reduced = reduced, .target = target};
  const auto follow = [&](Node node, const View& own) {
    node.c = merged.add_view(own);
    return merged.add(node);
  };
  const std::vector<int> numbers = merged.append(*this, [&](const Node& node) {
    if (node.c != view) return follow(node, views[node.c]);
    if (node.code == formula::kGather) return follow(node, composed.front());
    return merged.append(
        producer, [&](const Node& own) { return follow(own, composed[own.c]); })[producer.result];
  });
  merged.result = numbers[result];
  if (target) merged.target_index = numbers[target_index];
  merged.prune();
  return merged;
}

std::optional<formula::Program> Mapping::program(const TensorOfView& tensor_of) const {
  if (nodes.size() > formula::kMaxSteps || views.size() > formula::kMaxWalks || rows > kMaxSize ||
      columns > kMaxSize)
    return std::nullopt;
  formula::Program made{.columns = static_cast<int>(columns), .reduced = reduced};
  for (const View& view : views) {
    const ViewedTensor tensor = view.value == kNoValue
                                    ? ViewedTensor{.width = std::numeric_limits<int>::max()}
                                    : tensor_of(view.value);
    std::optional<formula::Walk> walk = walk_of(view, columns, tensor.width);
    if (!walk) return std::nullopt;
    walk->type = tensor.type;
    walk->operand = tensor.operand;
    walk->is_vector = tensor.is_vector;
    made.walks[made.walk_count++] = *walk;
  }
  for (const auto& [code, a, b, c, number] : nodes) {
    const int bits = std::bit_cast<int>(static_cast<float>(number));
    made.steps[made.step_count++] = {code, code == formula::kConstant ? bits : a, b, c};
  }
  return made;
}

std::optional<formula::Target> Mapping::target_in(i64 width) const {
  const std::optional<formula::Walk> walk =
      walk_of(target.value_or(whole_view(kNoValue, elements())), reduced ? 1 : columns, width);
  if (!walk) return std::nullopt;
  return formula::Target{.walk = *walk, .index_step = target_index};
}

TensorOfView tensors_among(std::span<const Value> values) {
  return
      [values](ValueId id) { return ViewedTensor{values[id].dtype, id, columns_of(values[id])}; };
}

}  // namespace mpk
