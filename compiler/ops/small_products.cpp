// matmul: output = input x other, of any two tensors
// conv1d: output[t, c] = sum over j of weight[c, j] x input[t + j - (taps - 1), c] [+ bias[c]]
//
// Each is a mapping with one row for each element of its result, which sums along that row.
#include "compiler/lower/formula_text.h"
#include "compiler/ops/mapped.h"
#include "runtime/io/fail.h"

namespace mpk::ops::in_small_products {
namespace {

using Values = std::vector<Value>;

/// The shape with one more size at the end.
Shape with_last(Shape shape, i64 size) {
  shape.push_back(size);
  return shape;
}

Mapped summed(Mapping mapping, const char* text, const Terms& names, const TensorInfo& result) {
  mapping.result = add_formula(text, names, mapping).node;
  mapping.prune();
  mapping.reduced = mapping.reduces();
  return {mapping, result};
}

Mapped multiplied(const Layer& layer, const Values& values) {
  const Value& input = values[layer["input"]];
  const Value& other = values[layer["other"]];
  const auto refuse = [&] {
    fail("input {} is {} and other {} is {}, but they must be [..., m, k] and [..., k, n]",
         quote(input.name), to_string(input.shape), quote(other.name), to_string(other.shape));
  };
  if (input.shape.size() < 2 || other.shape.size() < 2 ||
      other.shape.end()[-2] != columns_of(input))
    refuse();
  // As [..., m, 1, k] and [..., 1, k, n] with the last two swapped.
  Shape left = input.shape;
  left.insert(left.end() - 1, 1);
  Shape right = other.shape;
  right.insert(right.end() - 2, 1);
  Shape swapped = right;
  std::swap(swapped.back(), swapped.end()[-2]);
  const std::optional<Shape> shape = broadcast(left, swapped);
  if (!shape) refuse();
  const TensorInfo result{{}, input.dtype, {shape->begin(), shape->end() - 1}};
  check_size(result);
  Shape strides = broadcast_strides(right, *shape);
  std::swap(strides.back(), strides.end()[-2]);
  Mapping mapping = Mapping::over(*shape);
  const bool spans = shape->back() > 1;
  const View own = strided_view(layer["input"], *shape, broadcast_strides(left, *shape));
  const Terms names{{"a", {mapping.read(own), spans}},
                    {"b", {mapping.read(strided_view(layer["other"], *shape, strides)), spans}}};
  return summed(mapping, "sum(a * b)", names, result);
}

Mapped convolved(const Layer& layer, const Values& values) {
  const Value& input = values[layer["input"]];
  const Value& weight = values[layer["weight"]];
  if (input.shape.size() < 2 || weight.shape != Shape{columns_of(input), columns_of(weight)}) {
    fail(
        "input {} is {} and weight {} is {}, but they must be [..., steps, channels] and "
        "[channels, taps]",
        quote(input.name), to_string(input.shape), quote(weight.name), to_string(weight.shape));
  }
  expect_shape(layer, values, "bias", {columns_of(input)}, "input " + quote(input.name));
  const i64 taps = columns_of(weight);
  const Shape shape = with_last(input.shape, taps);
  const size_t time = shape.size() - 3;
  Mapping mapping = Mapping::over(shape);
  Shape ahead(shape.size());
  ahead[time] = ahead.back() = 1;
  const bool spans = taps > 1;
  Terms names{{"p", {mapping.read(strided_view(kNoValue, shape, ahead)), spans}},
              {"back", {mapping.constant(static_cast<double>(taps - 1))}},
              {"w", {mapping.read(stretched_view(layer["weight"], values, shape)), spans}}};
  const View earlier = indexed_view(layer["input"], with_last(input.shape, 1), time, shape);
  names["x"] = {mapping.gather(earlier, add_formula("max(p - back, 0)", names, mapping).node),
                spans};
  if (layer["bias"] == kNoValue)
    return summed(mapping, "sum(where(p < back, 0, x) * w)", names, input);
  names["b"] = {mapping.read(
      strided_view(layer["bias"], shape, broadcast_strides({columns_of(input), 1}, shape)))};
  return summed(mapping, "sum(where(p < back, 0, x) * w) + b", names, input);
}

}  // namespace

Op matmul() {
  return mapped_op<multiplied>("matmul", {{"input", Field::table}, {"other", Field::table}});
}

Op conv1d() {
  return mapped_op<convolved>(
      "conv1d", {{"input", Field::table}, {"weight", Field::table}, {"bias", Field::table, true}});
}

}  // namespace mpk::ops::in_small_products
