#include "runtime/io/scaled.h"

#include <utility>

#include "runtime/io/fail.h"
#include "tasks/formats/numbers.h"

namespace mpk {

ScaleIndex::ScaleIndex(const Shape& tensor, const Shape& scales)
    : matrix_rows(tensor.size() > 1 ? tensor[tensor.size() - 2] : 1),
      rows(matrix_rows),
      columns(tensor.back()) {
  if (scales == Shape{1}) {
    matrix_rows = rows = rows_of({.shape = tensor});
  } else if (const auto block = scale_block(tensor, scales)) {
    if (block->rows != 0) rows = block->rows;
    if (block->columns != 0) columns = block->columns;
    per_row = scales.back();
  }
}

void ScaledTensor::scale_by(const HostTensor& scales) {
  scales_.emplace_back(scales, ScaleIndex(info().shape, scales.info.shape));
}

void ScaledTensor::arrange_by(const HostTensor& order) {
  places_.assign(columns_of(info()), -1);
  for (int k = 0; k < std::ssize(places_); ++k) {
    const int column = get_integer(order.data.get() + i64{4} * k);
    if (column < 0 || column >= std::ssize(places_) || std::exchange(places_[column], k) >= 0)
      fail("order {} must list each of {} columns once", quote(order.info.name), places_.size());
  }
}

void ScaledTensor::read(i64 row, i64 column, std::span<double> products) const {
  if (places_.empty()) {
    read_stored(row, column, products);
    return;
  }
  std::vector<double> stored(places_.size());
  read_stored(row, 0, stored);
  for (double& product : products) product = stored[places_[column++]];
}

void ScaledTensor::read_stored(i64 row, i64 column, std::span<double> products) const {
  const char* values = values_.data.get() + row * row_bytes(info());
  const i64 count = std::ssize(products);
  for (i64 i = 0; i < count; ++i) products[i] = get_element(info().dtype, values, column + i);
  if (zero_points_) {
    const TensorInfo& zeros = zero_points_->info;
    const ScaleIndex index(info().shape, zeros.shape);
    const char* own =
        zero_points_->data.get() + index.of(row, 0) / index.per_row * row_bytes(zeros);
    for (i64 i = 0; i < count; ++i)
      products[i] -= get_element(zeros.dtype, own, (column + i) / index.columns);
  }
  for (const auto& [scales, index] : scales_) {
    for (i64 i = 0; i < count;) {
      const double scale =
          get_element(scales.info.dtype, scales.data.get(), index.of(row, column + i));
      const i64 end = lesser(count, round_up(column + i + 1, index.columns) - column);
      while (i < end) products[i++] *= scale;
    }
  }
}

}  // namespace mpk
