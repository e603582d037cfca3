// Tensors that stand for their values times scales.
#pragma once

#include <optional>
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

/// A tensor with any number of tensors of scales.
class ScaledTensor {
 public:
  explicit ScaledTensor(HostTensor values) : values_(std::move(values)) {}
  void scale_by(const HostTensor& scales);
  /// Zero points are subtracted ahead of all scales.
  void shift_by(const HostTensor& zero_points) { zero_points_ = zero_points; }
  /// Column k of the values is column `order[k]` of the tensor. Throws unless each occurs once.
  void arrange_by(const HostTensor& order);

  [[nodiscard]] const TensorInfo& info() const { return values_.info; }
  /// The products of one row, from `column` on. Rows count through all matrices.
  void read(i64 row, i64 column, std::span<double> products) const;

 private:
  void read_stored(i64 row, i64 column, std::span<double> products) const;

  HostTensor values_;
  std::optional<HostTensor> zero_points_;
  std::vector<int> places_;  ///< Of each column among the values, if they have an order.
  std::vector<std::pair<HostTensor, ScaleIndex>> scales_;
};

}  // namespace mpk
