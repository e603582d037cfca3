// Tensors that stand for their values times scales.
#pragma once

#include <span>

#include "runtime/io/tensor.h"
#include "tasks/formats/quantise.h"

namespace mpk {

/// Which of a tensor's scales belongs to each of its values.
struct ScaleIndex {
  /// The shapes have a `scale_block`, or `scales` has one entry for each matrix.
  ScaleIndex(const Shape& tensor, const Shape& scales);

  [[nodiscard]] i64 of(i64 row, i64 column) const {
    return scale_row(row, matrix_rows, rows) * per_row + column / columns;
  }

  i64 matrix_rows;    ///< Blocks do not cross a multiple of this.
  i64 rows, columns;  ///< Of a block.
  i64 per_row = 1;
};

/// A tensor of floats with any number of tensors of scales.
class ScaledTensor {
 public:
  explicit ScaledTensor(HostTensor values) : values_(std::move(values)) {}
  void scale_by(const HostTensor& scales);

  [[nodiscard]] const TensorInfo& info() const { return values_.info; }
  /// The products of one row, from `column` on. Rows count through all matrices.
  void read(i64 row, i64 column, std::span<double> products) const;

 private:
  HostTensor values_;
  std::vector<std::pair<HostTensor, ScaleIndex>> scales_;
};

}  // namespace mpk
