// Names, limits and checks for tensors.
#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "mpk/tensor.h"
#include "tasks/common/base.h"

namespace mpk {

constexpr i64 kMaxSize = i64{1} << 23;  ///< Of a last dimension, and of all others together.
constexpr size_t kMaxRank = 8;

std::string_view to_string(DType type);
std::string to_string(const Shape& shape);
/// Such as "bf16 [8, 4096]".
std::string type_and_shape(const TensorInfo& tensor);

/// Tasks see a tensor as a matrix: its last dimension by all the others. Integers say something
/// about a row of another tensor, so they are a single column.
inline i64 columns_of(const TensorInfo& tensor) {
  return tensor.dtype == DType::i32 ? 1 : tensor.shape.back();
}
inline i64 rows_of(const TensorInfo& tensor) {
  return static_cast<i64>(tensor.elements()) / columns_of(tensor);
}
inline i64 row_bytes(const TensorInfo& tensor) {
  return bytes_of(tensor.dtype, columns_of(tensor));
}

/// The block of a matrix that shares one scale. A size of 0 stands for all rows, or all columns.
struct ScaleBlock {
  int rows = 0, columns = 0;
};

/// The block that follows from the shape of a tensor's scales, if there is one: the whole matrix, a
/// row, 128 x 128, or 16, 32 or 128 values of a row. Sizes before the last two count matrices.
std::optional<ScaleBlock> scale_block(const Shape& tensor, const Shape& scales);

/// Throws unless its shape is positive and within the limits.
void check_size(const TensorInfo& tensor);

/// Throws unless `given` has the type and shape of `expected`. `role` is "weight" or the like.
void check_matches(std::string_view role, const TensorInfo& expected, const TensorInfo& given);

/// A tensor in host memory. `data` keeps whatever holds the bytes alive.
struct HostTensor {
  TensorInfo info;
  std::shared_ptr<const char[]> data;

  [[nodiscard]] std::string_view bytes() const { return {data.get(), info.bytes()}; }
  /// Bit for bit.
  bool operator==(const HostTensor& other) const { return bytes() == other.bytes(); }
};

}  // namespace mpk
