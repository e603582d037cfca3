// A walk leads from a row and a column of a formula to an element of a tensor. Broadcasts, slices,
// reshapes and transposes are all walks.
//
// The column and the row are each written in digits, the lowest first. The element's index in the
// tensor is the offset plus each digit times its stride. To read a [2, 3] tensor as its [3, 2]
// transpose, the column is one digit {size 2, stride 3} and the row one {size 3, stride 1}.
#pragma once

#include "tasks/common/base.h"

namespace mpk::formula {

constexpr int kMaxDigits = 8;

struct Digit {
  int size, stride;
};
MPK_FIELDS(Digit, size, stride);

/// An element of a tensor, which tasks see as a matrix.
struct Place {
  u32 row, column;

  /// The column may pass the width, until `carried` is called.
  MPK_HOST_DEVICE constexpr void advance(u32 steps, u32 stride, u32 width) {
    row += steps * (stride / width);
    column += steps * (stride % width);
  }
  [[nodiscard]] MPK_HOST_DEVICE constexpr Place carried(u32 width) const {
    return {row + column / width, column % width};
  }
};

struct Walk {
  DType type;  ///< kAbsent if only its positions are used.
  int operand;
  int width;      ///< The tensor's columns.
  int is_vector;  ///< It is a weight of one row, which a loader can bring into L2 early.
  int offset;
  int column_digits;  ///< None if every column leads to the same element.
  int row_digits;
  Digit digits[kMaxDigits];  ///< The column's, and then the row's.
  Digit indexed;             ///< One more, whose value a step computes. Its size is 0 if unused.

  /// The largest column of a Place before it is carried.
  [[nodiscard]] MPK_HOST_DEVICE constexpr i64 last_column() const {
    i64 column = offset % width + i64{greater(indexed.size - 1, 0)} * (indexed.stride % width);
    for (int i = 0; i < column_digits + row_digits; ++i)
      column += i64{digits[i].size - 1} * (digits[i].stride % width);
    return column;
  }
  [[nodiscard]] MPK_HOST_DEVICE constexpr bool carries() const { return last_column() >= width; }

  /// Whether eight columns from a multiple of eight lead to eight aligned neighbours.
  [[nodiscard]] MPK_HOST_DEVICE constexpr bool is_aligned() const {
    if (!is_float(type) || column_digits == 0 || digits[0].stride != 1) return false;
    int all = digits[0].size | width | offset | indexed.stride;
    for (int i = 1; i < column_digits + row_digits; ++i) all |= digits[i].stride;
    return all % 8 == 0;
  }
};
MPK_FIELDS(Walk, type, operand, width, is_vector, offset, column_digits, row_digits, digits,
           indexed);

}  // namespace mpk::formula
