// output[g] = input_g^T x weight_g x scale [+ residual], where group g has a run of the rows of
// both
//
// It is a matmul task of one head whose stages are transposed. A tile's rows count through the
// output's matrices. The loader replaces its k and depth with the first row and the number of rows
// that its slice sums over.
#pragma once

#include "tasks/gemm/matmul/params.h"

namespace mpk::outer {

using matmul::kBlockK;

constexpr int kLengths = matmul::kSquares;
constexpr int kScale = matmul::kSliceStride + 1;

struct Variant {
  int matrix_rows;  ///< Of each of the output's matrices.
  int length;       ///< The rows of both operands.
  int slices;
  matmul::Variant product;

  /// `start` and `count` are those of the tile's group.
  [[nodiscard]] MPK_HOST_DEVICE constexpr Tile cut(Tile tile, int start, int count) const {
    const int share = round_up(ceil_div(count, slices), kBlockK);
    tile.k = start + lesser(count, tile.slice * share);
    tile.depth = lesser(share, start + count - tile.k);
    return tile;
  }
};
MPK_FIELDS(Variant, matrix_rows, length, slices, product);

}  // namespace mpk::outer
