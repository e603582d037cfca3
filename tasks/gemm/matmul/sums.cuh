// One math warp's part of a tile, on mma.sync.
#pragma once

#include "tasks/common/elements.cuh"
#include "tasks/gemm/matmul/params.h"
#include "tasks/ptx/mma.cuh"

namespace mpk::matmul {

/// In a `Transposed` stage, each line is one value of K.
template <Variant V, bool Transposed = false>
class Sums {
  static constexpr int kRowTiles = V.rows / V.row_warps() / 16;
  static constexpr int kColumnTiles = V.warp_columns() / 8;
  /// The operands of 32 values of K.
  using Inputs = ptx::Bits128[kRowTiles][2];

 public:
  explicit MPK_DEVICE Sums(Thread me)
      : lane_(me.lane),
        row_(me.warp % V.row_warps() * kRowTiles * 16),
        column_(me.warp / V.row_warps() * V.warp_columns()) {}

  MPK_DEVICE void add(u32 stage) {
#pragma unroll
    for (int chunk = 0; chunk < kBlockK / 8; chunk += 4) {
      Inputs inputs;
#pragma unroll
      for (int i = 0; i < 2 * kRowTiles; ++i) {
        const int row = row_ + i / 2 * 16;
        const int own = chunk + i % 2 * 2 + lane_ / 16;
        inputs[i / 2][i % 2] =
            Transposed ? ptx::load_matrices_transposed(
                             stage + linear::block_offset(kBlockK, 8 * own + lane_ % 8,
                                                          row / 8 + lane_ / 8 % 2))
                       : ptx::load_matrices(stage + linear::chunk_offset(row + lane_ % 16, own));
      }
#pragma unroll
      for (int n = 0; n < kColumnTiles; ++n)
        multiply(inputs, stage + V.rows * kLineBytes, n, chunk);
      if (V.squares && column_ == 0) add_squares(inputs);
    }
  }

  /// Adds the task's next `count` stages as they arrive.
  template <Config C>
  MPK_DEVICE void add_stages(Pipeline<C>& pipe, int count) {
    const auto stages = pipe.template take_stages<V.stage_bytes()>(count);
    pipe.await_inputs();
#pragma unroll 1
    for (int i = 0; i < count; ++i) {
      const Stage stage = stages[i];
      pipe.await_stage(stage);
      add(stage.address);
      pipe.done_reading();
      pipe.arrive(pipe.control().emptied, stage);
    }
  }

  MPK_DEVICE void scale(float factor) {
#pragma unroll
    for (int i = 0; i < 4 * kRowTiles * kColumnTiles; ++i)
      sums_[i / 4 / kColumnTiles][i / 4 % kColumnTiles][i % 4] *= factor;
  }

  MPK_DEVICE void store(const Descriptor& task) const {
    const Tile& tile = task.tile;
    const int heads = task.scalars[kHeads];
    const int head = tile.column / task.scalars[kWidth];
    const int first = tile.column % task.scalars[kWidth];
#pragma unroll
    for (int i = 0; i < 2 * kRowTiles; ++i) {
      const int offset = (row_ + 8 * i + lane_ / 4) * heads;
      const float squares = V.squares ? sum_lanes<3>(squares_[i]) : 0;
      if (offset >= tile.rows) continue;
      const int row = tile.row + offset + head;
#pragma unroll
      for (int j = 0; j < 2 * kColumnTiles; ++j) {
        const int column = column_ + j / 2 * 8 + lane_ % 4 * 2 + j % 2;
        if (column >= tile.columns) continue;
        put(task, row, output_column(task.scalars, first + column),
            sums_[i / 2][j / 2][i % 2 * 2 + j % 2]);
      }
      if (V.squares && first + column_ + lane_ % 4 == 0) {
        store_element<DType::f32>(task.operands[kSquares].row(row), tile.slice, squares);
      }
    }
  }

  static MPK_DEVICE void store_gap(const Descriptor& task, Thread me) {
    const Tile& tile = task.tile;
    const int at = task.scalars[kGapAt];
    const int first = tile.column % task.scalars[kWidth];
    if (at <= first || at > first + tile.columns) return;
    const int heads = task.scalars[kHeads];
    const int head = tile.column / task.scalars[kWidth];
#pragma unroll 1
    for (int offset = me.warp * heads; offset < tile.rows; offset += kMathWarps * heads) {
#pragma unroll 1
      for (int i = me.lane; i < task.scalars[kGap]; i += 32)
        put(task, tile.row + offset + head, at + i, 0);
    }
  }

 private:
  static MPK_DEVICE void put(const Descriptor& task, int row, int column, float value) {
    if constexpr (V.residual != kAbsent) {
      value += load_element<V.residual>(task.operands[kResidual].row(row), column);
    }
    store_element<V.output>(task.operands[kOutput].row(row),
                            task.tile.slice * task.scalars[kSliceStride] + column, value);
  }

  MPK_DEVICE void multiply(const Inputs& inputs, u32 weights, int n, int chunk) {
    if constexpr (V.weight == DType::f32) {
      // A thread's two neighbouring inputs stand in for the MMA's k and k + 4, and so do its
      // weights.
#pragma unroll
      for (int c = 0; c < 4; ++c) {
        const u32 pair = weights + lane_ % 2 * 8 +
                         linear::block_offset(V.columns, column_ + 8 * n + lane_ / 4,
                                              2 * (chunk + c) + lane_ % 4 / 2);
        const u32 b[] = {ptx::to_tf32(ptx::load_shared<4>(pair)),
                         ptx::to_tf32(ptx::load_shared<4>(pair + 4))};
#pragma unroll
        for (int m = 0; m < kRowTiles; ++m) {
          const u32* rows = inputs[m][c / 2].word + c % 2 * 2;
          const float a[] = {ptx::low_half<V.input>(rows[0]), ptx::low_half<V.input>(rows[1]),
                             ptx::high_half<V.input>(rows[0]), ptx::high_half<V.input>(rows[1])};
          ptx::mma_tf32(sums_[m][n], a, b);
        }
      }
    } else {
      const ptx::Bits128 b =
          Transposed
              ? ptx::load_matrices_transposed(
                    weights + linear::block_offset(kBlockK, 8 * chunk + lane_, column_ / 8 + n))
              : ptx::load_matrices(
                    weights + linear::chunk_offset(column_ + 8 * n + lane_ % 8, chunk + lane_ / 8));
#pragma unroll
      for (int i = 0; i < 2 * kRowTiles; ++i) {
        ptx::mma<V.input>(sums_[i / 2][n], inputs[i / 2][i % 2], b.word[i % 2 * 2],
                          b.word[i % 2 * 2 + 1]);
      }
    }
  }

  MPK_DEVICE void add_squares(const Inputs& inputs) {
#pragma unroll
    for (int i = 0; i < 8 * kRowTiles; ++i) {
      const u32 pair = inputs[i / 8][i / 4 % 2].word[i % 4];
      float& sum = squares_[i / 8 * 2 + i % 2];
      sum += ptx::low_half<V.input>(pair) * ptx::low_half<V.input>(pair);
      sum += ptx::high_half<V.input>(pair) * ptx::high_half<V.input>(pair);
    }
  }

  int lane_, row_, column_;
  float sums_[kRowTiles][kColumnTiles][4] = {};
  float squares_[2 * kRowTiles] = {};  ///< Of this thread's values, for each eight rows.
};

}  // namespace mpk::matmul
