#include "compiler/graph/scales.h"

#include <algorithm>
#include <cmath>

#include "runtime/io/fail.h"
#include "tasks/formats/narrow.h"
#include "tasks/task_type.h"

namespace mpk {
namespace {

void check_tensor_scale(const Value& tensor, const Value& scale) {
  const bool stacked = tensor.shape.size() == 3;
  const bool fits = scale.shape == Shape{1} || (stacked && scale.shape == Shape{tensor.shape[0]});
  if (scale.dtype != DType::f32 || !fits) {
    fail("tensor_scale {} is {}, but must be f32 [1]{}", quote(scale.name), type_and_shape(scale),
         stacked ? fmt::format(" or [{}]", tensor.shape[0]) : "");
  }
}

/// The nearest size around which scales of this type can still differ from each other.
double within_range(DType type, double size) {
  if (type == DType::fp8_e4m3) return std::clamp(size, 0x1p-7, 0x1p7);
  return type == DType::f16 ? std::clamp(size, 0x1p-14, 0x1p14) : size;
}

}  // namespace

void check_scales(const TensorInfo& tensor, const Value& scales) {
  if (!is_float(scales.dtype) && scales.dtype != DType::fp8_e4m3 && scales.dtype != DType::ue8m0) {
    fail("scales {} are {}, but must be f32, bf16, f16, fp8_e4m3 or ue8m0", quote(scales.name),
         to_string(scales.dtype));
  }
  const bool are_integers = tensor.dtype == DType::int4;
  if (are_integers && !is_float(scales.dtype)) {
    fail("scales {} are {}, but those of int4 must be f32, bf16 or f16", quote(scales.name),
         to_string(scales.dtype));
  }
  const std::optional<ScaleBlock> block = scale_block(tensor.shape, scales.shape);
  if (!block || (block->columns == 64 && !are_integers)) {
    fail(
        "scales {} are {}, but {} needs one for the whole, for each row, for each 16, 32{} or 128 "
        "values of a row, or for each 128 x 128",
        quote(scales.name), to_string(scales.shape), to_string(tensor.shape),
        are_integers ? ", 64" : "");
  }
}

void attach_scales(Graph& graph, ValueId tensor, ValueId scales, ValueId tensor_scale) {
  Value& value = graph.values[tensor];
  value.scales = scales;
  value.tensor_scale = tensor_scale;
  if (!is_narrow(value.dtype) || value.dtype == DType::ue8m0) {
    if (scales_of(value).empty()) return;
    fail("it is {}, but only an fp8, fp6, fp4 or int4 tensor can have scales",
         to_string(value.dtype));
  }
  if (scales != kNoValue) check_scales(value, graph.values[scales]);
  if (tensor_scale != kNoValue) check_tensor_scale(value, graph.values[tensor_scale]);
  if (value.is_scale) return;
  // Random codes fill their type's range, as far as the scales can make up for that.
  double rest = value.spread / (largest_of(value.dtype) / 3);
  for (const ValueId id : scales_of(value)) {
    Value& scale = graph.values[id];
    scale.is_scale = true;
    scale.spread = id == scales && tensor_scale != kNoValue ? 4 : within_range(scale.dtype, rest);
    rest /= scale.spread;
    value.spread /= scale.spread;
  }
  // Below the smallest normal value, most codes would be zero.
  value.spread = std::max<double>(value.spread, power_of_two(1 - format_of(value.dtype).bias()));
}

void attach_zero_points(Graph& graph, ValueId tensor, ValueId zero_points) {
  Value& value = graph.values[tensor];
  const Value& zeros = graph.values[zero_points];
  if (value.dtype != DType::int4 || value.scales == kNoValue)
    fail("only an int4 weight with scales can have zero points");
  if (const Shape& shape = graph.values[value.scales].shape;
      zeros.dtype != DType::int4 || zeros.shape != shape) {
    fail("zero points {} are {}, but must be int4 {}, as the scales are", quote(zeros.name),
         type_and_shape(zeros), to_string(shape));
  }
  value.zero_points = zero_points;
}

void attach_order(Graph& graph, ValueId tensor, ValueId order) {
  Value& value = graph.values[tensor];
  Value& columns = graph.values[order];
  if (value.dtype != DType::int4) fail("only an int4 weight can have an order");
  if (value.shape.size() != 2)
    fail("a stack of matrices cannot have an order, so experts cannot have reordered activations");
  if (columns.dtype != DType::i32 || columns.shape != Shape{columns_of(value)}) {
    fail("order {} is {}, but must be i32 [{}]", quote(columns.name), type_and_shape(columns),
         columns_of(value));
  }
  columns.limit_to(columns_of(value));
  columns.distinct = true;
  value.order = order;
}

}  // namespace mpk
