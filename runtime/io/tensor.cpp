#include "runtime/io/tensor.h"

#include <fmt/format.h>

#include "runtime/io/fail.h"

namespace mpk {

size_t TensorInfo::elements() const {
  size_t count = 1;
  for (const i64 size : shape) count *= static_cast<size_t>(size);
  return count;
}

size_t TensorInfo::bytes() const {
  if (bits_of(dtype) >= 8 || elements() <= 1) return elements() * size_of(dtype);
  return static_cast<size_t>(rows_of(*this) * row_bytes(*this));
}

std::string_view to_string(DType type) {
  switch (type) {
    case DType::bf16:
      return "bf16";
    case DType::f16:
      return "f16";
    case DType::f32:
      return "f32";
    case DType::i32:
      return "i32";
    case DType::fp8_e4m3:
      return "fp8_e4m3";
    case DType::fp8_e5m2:
      return "fp8_e5m2";
    case DType::fp6_e2m3:
      return "fp6_e2m3";
    case DType::fp6_e3m2:
      return "fp6_e3m2";
    case DType::fp4_e2m1:
      return "fp4_e2m1";
    case DType::ue8m0:
      return "ue8m0";
    case DType::int4:
      return "int4";
  }
  return "an unknown type";
}

std::string to_string(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

std::string type_and_shape(const TensorInfo& tensor) {
  return fmt::format("{} {}", to_string(tensor.dtype), to_string(tensor.shape));
}

std::optional<ScaleBlock> scale_block(const Shape& tensor, const Shape& scales) {
  for (const ScaleBlock block :
       {ScaleBlock{}, {1, 0}, {1, 128}, {1, 64}, {1, 32}, {1, 16}, ScaleBlock{128, 128}}) {
    Shape shape = tensor;
    const auto divide = [](i64& size, int step) { size = step == 0 ? 1 : ceil_div(size, step); };
    divide(shape.back(), block.columns);
    if (shape.size() > 1) divide(shape[shape.size() - 2], block.rows);
    if (shape == scales) return block;
  }
  return scales == Shape{1} ? std::optional(ScaleBlock{}) : std::nullopt;
}

void check_size(const TensorInfo& tensor) {
  const Shape& shape = tensor.shape;
  if (shape.empty() || shape.size() > kMaxRank) {
    fail("a shape has 1 to {} sizes, but this one has {}", kMaxRank, shape.size());
  }
  i64 rows = 1;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] <= 0) fail("shape {} has a size that is not positive", to_string(shape));
    if (shape[i] > kMaxSize || rows > kMaxSize) {
      fail("shape {} is too large: the limit is {} columns and as many rows", to_string(shape),
           kMaxSize);
    }
    rows *= shape[i];
  }
  if (rows_of(tensor) > kMaxSize)
    fail("shape {} is past the limit of {} integers", to_string(shape), kMaxSize);
}

void check_matches(std::string_view role, const TensorInfo& expected, const TensorInfo& given) {
  if (expected.dtype != given.dtype || expected.shape != given.shape) {
    fail("{} {} is {}, but the graph expects {}", role, quote(expected.name), type_and_shape(given),
         type_and_shape(expected));
  }
}

}  // namespace mpk
