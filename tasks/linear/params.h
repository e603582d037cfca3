// output = [SiLU-mul of] ([rmsnorm of] input x weights^T [+ bias]) [+ residual]
//
// A tile's columns are packed weight rows, and its k and depth count blocks of 64. The weights are
// the tensor core's 64-row operand and the batch its narrow one.
#pragma once

#include "tasks/linear/layout.h"
#include "tasks/pipeline/config.h"

namespace mpk::linear {

enum Operands { kInput, kWeights, kGain, kBias, kResidual, kOutput, kExactOutput };
enum Scalars { kDepth, kWidth, kSliceStride, kEpsilon };

constexpr int kMmaRows = 64;
constexpr int kMaxBatchTile = 128;
constexpr int kMaxAccumulators = 64;
constexpr int kMaxStageBlocks = 16;

struct Variant {
  DType type;        ///< Of input, weights and gain.
  int batch_tile;    ///< Activation rows of a tile: a power of two.
  int weight_rows;   ///< Packed weight rows of a tile: a multiple of 8.
  int stage_blocks;  ///< Blocks of K in a stage.
  int ragged;        ///< Input rows are not whole, aligned 16-byte chunks.
  int norm;
  int bias;
  int gated;
  DType residual;
  DType output;
  int exact_output;  ///< Also writes the result in f32.

  /// With few activation rows the two warpgroups take the stages in turn. With many they
  /// take half of the rows, and need no sum at the end.
  [[nodiscard]] MPK_SHARED constexpr bool splits_k() const { return batch_tile <= 8; }

  /// A tile of 8, 16 or 32 rows fills the tensor core's 64 with several blocks of K. The inputs of
  /// those blocks sit side by side, and only the diagonal of the product is kept.
  [[nodiscard]] MPK_SHARED constexpr int fold() const {
    return splits_k() && kMmaRows % weight_rows == 0 ? kMmaRows / weight_rows : 1;
  }

  /// A step is the blocks that one fold covers.
  [[nodiscard]] MPK_SHARED constexpr int steps() const { return stage_blocks / fold(); }
  [[nodiscard]] MPK_SHARED constexpr int step_weight_lines() const { return fold() * weight_rows; }
  [[nodiscard]] MPK_SHARED constexpr int step_input_lines() const {
    return greater(8, fold() * batch_tile);
  }

  /// A warpgroup's accumulators are mma_tiles() x 64 rows by mma_blocks() x 8 columns.
  [[nodiscard]] MPK_SHARED constexpr int mma_tiles() const {
    return ceil_div(weight_rows, kMmaRows);
  }
  [[nodiscard]] MPK_SHARED constexpr int mma_blocks() const {
    return step_input_lines() / (splits_k() ? 8 : 16);
  }

  /// A stage is its weights, then its inputs.
  [[nodiscard]] MPK_SHARED constexpr int stage_weight_bytes() const {
    return stage_blocks * weight_rows * kLineBytes;
  }
  [[nodiscard]] MPK_SHARED constexpr int stage_bytes() const {
    return stage_weight_bytes() + steps() * step_input_lines() * kLineBytes;
  }

  /// A warpgroup's partial sums for one row, padded to spread them over the banks. The padding
  /// holds its sum of squares.
  [[nodiscard]] MPK_SHARED constexpr int partial_pitch() const {
    return mma_tiles() * kMmaRows + 4;
  }

  /// A partly filled MMA tile reads on past its weights, into results that are dropped. From the
  /// ring's last stage that runs into the scratch, which must be at least this long.
  [[nodiscard]] MPK_SHARED constexpr int overhang_bytes() const {
    return (mma_tiles() * kMmaRows - step_weight_lines()) * kLineBytes;
  }

  [[nodiscard]] MPK_SHARED constexpr int scratch_bytes() const {
    return greater((splits_k() ? 2 * partial_pitch() : 1) * batch_tile * 4, overhang_bytes());
  }

  [[nodiscard]] MPK_SHARED constexpr bool fits_registers() const {
    return mma_tiles() <= 4 && mma_tiles() * mma_blocks() * 4 <= kMaxAccumulators;
  }
};

/// One thread's accumulators. Element [tile][block][2h + e] of lane l of a group's warp w is weight
/// line 64 tile + 16 w + 8 h + l / 4, times input line 8 block + 2 (l % 4) + e.
template <Variant V>
using Sums = float[V.mma_tiles()][V.mma_blocks()][4];

}  // namespace mpk::linear
