// Ops that only choose elements: reshape, view, transpose, slice, split, gather and scatter. Each
// is a mapping, so what reads its result can read its input instead.
#include <algorithm>
#include <numeric>
#include <utility>

#include "compiler/ops/mapped.h"
#include "runtime/io/fail.h"

namespace mpk::ops::in_views {
namespace {

using Values = std::vector<Value>;

Mapped viewed(const Layer& layer, const Values& values, const Shape& shape, const Shape& strides,
              i64 offset = 0) {
  const TensorInfo result{{}, values[layer["input"]].dtype, shape};
  check_size(result);
  return {Mapping::of(strided_view(layer["input"], shape, strides, offset), shape), result};
}

Mapped reshaped(const Layer& layer, const Values& values) {
  const Value& input = values[layer["input"]];
  const TensorInfo result{{}, input.dtype, layer.lists.at("shape")};
  check_size(result);
  if (result.elements() != input.elements()) {
    fail("input {} is {}, which has another number of elements than {}", quote(input.name),
         to_string(input.shape), to_string(result.shape));
  }
  return viewed(layer, values, result.shape, strides_of(result.shape));
}

Mapped strided(const Layer& layer, const Values& values) {
  const Value& input = values[layer["input"]];
  const Shape& shape = layer.lists.at("shape");
  if (layer.lists.at("strides").size() != shape.size())
    fail(R"("strides" must have an entry for each size of "shape")");
  Mapped mapped = viewed(layer, values, shape, layer.lists.at("strides"),
                         static_cast<i64>(layer.number("offset")));
  if (const i64 last = mapped.mapping.views[0].last();
      std::cmp_greater_equal(last, input.elements()))
    fail("it reads element {}, but input {} has {}", last, quote(input.name), input.elements());
  return mapped;
}

Mapped transposed(const Layer& layer, const Values& values) {
  const Value& input = values[layer["input"]];
  Shape each(input.shape.size());
  std::iota(each.begin(), each.end(), 0);
  Shape order = each;
  if (layer.lists.contains("order")) {
    order = layer.lists.at("order");
  } else if (order.size() > 1) {
    std::swap(order.back(), order[order.size() - 2]);
  }
  if (!std::ranges::is_permutation(order, each)) {
    fail("order is {}, but must name each size of input {} once, which is {}", to_string(order),
         quote(input.name), to_string(input.shape));
  }
  Shape shape;
  Shape strides;
  for (const i64 axis : order) {
    shape.push_back(input.shape[axis]);
    strides.push_back(strides_of(input.shape)[axis]);
  }
  return viewed(layer, values, shape, strides);
}

Mapped sliced(const Layer& layer, const Values& values) {
  const Value& input = values[layer["input"]];
  const size_t axis = axis_in(layer, input, 1);
  const auto first = static_cast<i64>(layer.number("first"));
  const auto step = static_cast<i64>(layer.number("step", 1));
  Shape shape = input.shape;
  Shape strides = strides_of(shape);
  shape[axis] = static_cast<i64>(layer.number("count", 1));
  if (const i64 end = first + (shape[axis] - 1) * step + 1; end > input.shape[axis]) {
    fail("input {} is {}, but its size {} must be at least {}", quote(input.name),
         to_string(input.shape), axis, end);
  }
  const i64 offset = first * strides[axis];
  strides[axis] *= lesser(step, input.shape[axis]);
  if (!layer.numbers.contains("count") && shape.size() > 1) {
    shape.erase(shape.begin() + static_cast<i64>(axis));
    strides.erase(strides.begin() + static_cast<i64>(axis));
  }
  return viewed(layer, values, shape, strides, offset);
}

Mapped part_of(const Layer& layer, const Values& values) {
  const Value& input = values[layer["input"]];
  const size_t axis = axis_in(layer, input, -1);
  const auto parts = static_cast<i64>(layer.number("parts"));
  const auto part = static_cast<i64>(layer.number("part"));
  if (input.shape[axis] % parts != 0 || part >= parts) {
    fail("input {} is {}, whose size {} has no part {} of {} equal ones", quote(input.name),
         to_string(input.shape), axis, part, parts);
  }
  Shape shape = input.shape;
  shape[axis] /= parts;
  const Shape strides = strides_of(input.shape);
  return viewed(layer, values, shape, strides, part * shape[axis] * strides[axis]);
}

/// The shape to which the indices and `tensor` stretch, apart from the tensor's size `axis`.
Shape indexed_shape(const Value& tensor, size_t axis, const Value& indices) {
  Shape others = tensor.shape;
  others[axis] = 1;
  const std::optional<Shape> shape = broadcast(others, indices.shape);
  if (!shape || indices.shape.size() != others.size()) {
    fail("indices {} is {}, but must have the rank of {} and broadcast with its other sizes: {}",
         quote(indices.name), to_string(indices.shape), quote(tensor.name), to_string(others));
  }
  check_size({.shape = *shape});
  return *shape;
}

Mapped gathered(const Layer& layer, const Values& values) {
  const Value& input = values[layer["input"]];
  const size_t axis = axis_in(layer, input, -1);
  const Shape shape = indexed_shape(input, axis, values[layer["indices"]]);
  Mapping mapping = Mapping::over(shape);
  const int index = mapping.read(stretched_view(layer["indices"], values, shape));
  mapping.result = mapping.gather(indexed_view(layer["input"], input.shape, axis, shape), index);
  return {mapping, {{}, input.dtype, shape}};
}

Mapped scattered(const Layer& layer, const Values& values) {
  const Value& input = values[layer["input"]];
  const Value& state = values[layer["output"]];
  const size_t axis = axis_in(layer, state, -1);
  Shape shape = state.shape;
  shape[axis] = indexed_shape(state, axis, values[layer["indices"]])[axis];
  if (broadcast(shape, input.shape) != shape ||
      broadcast(shape, values[layer["indices"]].shape) != shape) {
    fail("input {} is {}, but it and the indices must broadcast to {}", quote(input.name),
         to_string(input.shape), to_string(shape));
  }
  const bool has_live_rows =
      state.axis() != kNoAxis || (input.axis() != kNoAxis && input.shape.front() > 1);
  if (has_live_rows && shape.front() != state.shape.front())
    fail("state {} must have the first size of its input, which is an axis", quote(state.name));
  Mapping mapping = Mapping::over(shape);
  mapping.target = indexed_view(layer["output"], state.shape, axis, shape);
  mapping.target_index = mapping.read(stretched_view(layer["indices"], values, shape));
  mapping.result = mapping.read(stretched_view(layer["input"], values, shape));
  mapping.prune();
  return {mapping, state};
}

const Field kInput{"input", Field::table, false, kAnyType};
const Field kIndices{"indices", Field::table, false, DType::i32};
const Field kAxis{"axis", Field::integer, true};

}  // namespace

Op reshape() { return mapped_op<reshaped>("reshape", {kInput, {"shape", Field::sizes}}); }

Op view() {
  return mapped_op<strided>("view", {kInput,
                                     {"shape", Field::sizes},
                                     {"strides", Field::indices},
                                     {"offset", Field::index, true}});
}

Op transpose() {
  return mapped_op<transposed>("transpose", {kInput, {"order", Field::indices, true}});
}

Op slice() {
  return mapped_op<sliced>("slice", {kInput,
                                     {"first", Field::index},
                                     {"count", Field::size, true},
                                     {"step", Field::size, true},
                                     kAxis});
}

Op split() {
  return mapped_op<part_of>("split",
                            {kInput, {"parts", Field::size}, {"part", Field::index}, kAxis});
}

Op gather() { return mapped_op<gathered>("gather", {kInput, kIndices, kAxis}); }

Op scatter() {
  return mapped_op<scattered>("scatter",
                              {kInput, kIndices, kAxis, {"output", Field::state, false, kAnyType}});
}

}  // namespace mpk::ops::in_views
