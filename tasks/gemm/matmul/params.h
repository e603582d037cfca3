// output = input x weight^T [+ residual], where neither operand is packed.
//
// It serves the products that `linear` cannot: a matrix for each head, a sum of products, and f32
// weights. The input's and the output's rows go round the heads. A tile's rows include those of
// the other heads, and its columns count through the weight's matrices, which says whose it is.
// `k` and `depth` count blocks of K, through all terms of a sum.
#pragma once

#include "tasks/gemm/linear/layout.h"

namespace mpk::matmul {

using linear::kBlockK;
using linear::kLineBytes;

enum Operands { kInput, kWeight, kResidual, kOutput, kSquares };
enum Scalars {
  kHeads,
  kWidth,     ///< Rows of one of the weight's matrices.
  kDepth,     ///< Its columns.
  kTermRows,  ///< Rows of the input from one term to the next.
  kGapAt,     ///< After this many columns of the product,
  kGap,       ///< the output has this many of zeros.
  kSliceStride,
};

constexpr int kMostStageBytes = 24 * 1024;

struct Variant {
  DType input;
  DType weight;       ///< The input's type, or f32, which is multiplied as TF32.
  int rows, columns;  ///< Of a full tile, for one head.
  int unaligned;      ///< Rows are not whole, aligned groups of eight values.
  int early_weight;   ///< No task writes the weight, so it need not wait for the event.
  int squares;        ///< Also gives the sum of the squares of each row of the input.
  DType residual;
  DType output;

  [[nodiscard]] MPK_HOST_DEVICE constexpr int row_warps() const {
    return rows >= 128 ? 4 : rows >= 32 ? 2 : 1;
  }
  [[nodiscard]] MPK_HOST_DEVICE constexpr int warp_columns() const {
    return columns * row_warps() / 8;
  }
  /// A stage is a block of the input, and then one of the weight, in the swizzle of a packed one.
  [[nodiscard]] MPK_HOST_DEVICE constexpr int stage_bytes() const {
    return kBlockK * (rows * 2 + columns * size_of(weight));
  }
  [[nodiscard]] constexpr bool has_tile() const {
    const auto is_size = [](int size) {
      return size == 16 || size == 32 || size == 64 || size == 128;
    };
    return is_size(rows) && is_size(columns) && columns > 16 && warp_columns() >= 8 &&
           stage_bytes() <= kMostStageBytes;
  }
};
MPK_FIELDS(Variant, input, weight, rows, columns, unaligned, early_weight, squares, residual,
           output);

/// Where a column of the product goes. The gap belongs to the column before it.
MPK_HOST_DEVICE constexpr int output_column(const int* scalars, int column) {
  return column < scalars[kGapAt] ? column : column + scalars[kGap];
}

}  // namespace mpk::matmul
