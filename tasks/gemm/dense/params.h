// output = epilogue of (prologue x weights^T), in f32 on the CUDA cores
//
// The prologue and the epilogue are programs (tasks/rowwise/formula). It serves f32 weights, and
// 16-bit ones so small that a hand-off would take longer than their product. Weights are packed as
// a linear's are: a block of K is one 128-byte line for each weight row. A tile's columns are those
// of the output, and are computed `lines` at a time.
#pragma once

#include "tasks/gemm/linear/layout.h"
#include "tasks/rowwise/formula/params.h"

namespace mpk::dense {

/// The others are the programs'.
constexpr int kWeights = kMaxOperands - 1;

/// The epilogue gives each result a thread.
constexpr int kMaxLines = 32;
constexpr int kMaxRows = kMathThreads / kMaxLines;

struct Geometry {
  DType weights;
  int depth;
  int rows;   ///< Of a tile.
  int lines;  ///< A multiple of 8.
  /// Blocks of K whose inputs the scratch holds at once: all, or a multiple of kMathWarps.
  int held_blocks;

  [[nodiscard]] MPK_HOST_DEVICE constexpr int block_k() const {
    return linear::kLineBytes / size_of(weights);
  }
  [[nodiscard]] MPK_HOST_DEVICE constexpr int blocks() const { return ceil_div(depth, block_k()); }
  [[nodiscard]] MPK_HOST_DEVICE constexpr int held_k() const { return held_blocks * block_k(); }

  /// A stage has a block for each math warp.
  [[nodiscard]] MPK_HOST_DEVICE constexpr int stages() const {
    return ceil_div(blocks(), kMathWarps);
  }
  [[nodiscard]] MPK_HOST_DEVICE constexpr int stage_bytes() const {
    return lesser(blocks(), kMathWarps) * lines * linear::kLineBytes;
  }

  /// The scratch has the prologue's own floats, each warp's partial sums, and then the inputs.
  [[nodiscard]] MPK_HOST_DEVICE constexpr int inputs_offset() const {
    return formula::kScratchFloats + kMathWarps * rows * lines;
  }
  [[nodiscard]] MPK_HOST_DEVICE constexpr int scratch_bytes() const {
    return 4 * (inputs_offset() + rows * held_k());
  }
};
MPK_FIELDS(Geometry, weights, depth, rows, lines, held_blocks);

struct Variant {
  Geometry geometry;
  formula::Target target;
  formula::Program prologue, epilogue;
};
MPK_FIELDS(Variant, geometry, target, prologue, epilogue);

}  // namespace mpk::dense
