// From accumulators to memory: norm scale, bias, SiLU-mul and residual.
#pragma once

#include "tasks/common/elements.cuh"
#include "tasks/linear/params.h"

namespace mpk::linear {

template <Config C, Variant V>
class Epilogue {
  using Pipe = Pipeline<C>;
  static constexpr int kTiles = V.mma_tiles();
  static constexpr int kBlocks = V.splits_k() ? 1 : V.mma_blocks();  // That a thread finishes.
  static constexpr int kHalves = V.gated ? 1 : 2;
  static constexpr int kPairs = lesser(2, V.batch_tile);

 public:
  /// Starts the loads that the end of the task will need, so that they cost it nothing.
  MPK_DEVICE Epilogue(const Pipe& pipe, const Descriptor& task, Thread me)
      : task_(task),
        me_(me),
        line_(me.warp % 4 * 16 + me.lane / 4),
        row_((V.splits_k() ? 0 : me.warp / 4 * V.batch_tile / 2) + me.lane % 4 * 2) {
    if constexpr (V.norm) gain_scale_ = load_element<DType::f32>(task.operands[kGain].row(0), 0);
    if (!finishes()) return;
#pragma unroll
    for (int i = 0; i < (V.bias ? 2 * kTiles : 0); ++i) {
      const int line = line_of(i / 2, i % 2);
      if (line < task.tile.columns) {
        bias_[i / 2][i % 2] =
            load_element<DType::f32>(task.operands[kBias].row(0), task.tile.column + line);
      }
    }
    if constexpr (V.residual != kAbsent && V.splits_k()) {
      pipe.await_inputs();
#pragma unroll
      for (int i = 0; i < kTiles * kHalves; ++i) load_residual(i / kHalves, i % kHalves);
    }
  }

  /// `squares` is, in thread t, the sum of squares of the tile's row t.
  MPK_DEVICE void run(Sums<V>& sums, float squares) {
    if (V.norm && me_.index() < V.batch_tile) {
      const float mean = __fdividef(squares, static_cast<float>(task_.scalars[kDepth]));
      scales()[me_.index()] = gain_scale_ * rsqrtf(mean + __int_as_float(task_.scalars[kEpsilon]));
    }
    if constexpr (V.splits_k()) share_partials(sums);
    if constexpr (V.splits_k() || V.norm) Pipe::sync_math();
    if (!finishes()) return;
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      if constexpr (V.splits_k()) gather_partials(sums, tile);
#pragma unroll
      for (int half = 0; half < kHalves; ++half) {
        if constexpr (!V.splits_k() && V.residual != kAbsent) load_residual(tile, half);
        store(sums, tile, half);
      }
    }
  }

 private:
  static MPK_DEVICE float* scales() { return Pipe::scratch() + V.partial_floats(); }
  static MPK_DEVICE float& partial(int group, int line, int row) {
    return Pipe::scratch()[(group * kTiles * kMmaRows + line) * V.batch_tile + row];
  }

  [[nodiscard]] MPK_DEVICE bool finishes() const { return !V.splits_k() || me_.warp < 4; }
  [[nodiscard]] MPK_DEVICE int line_of(int tile, int half) const {
    return tile * kMmaRows + half * 8 + line_;
  }

  /// Calls `visit(block, element, row, column)` for this thread's outputs in one weight line.
  template <class Visit>
  MPK_DEVICE void for_each_output(int tile, int half, Visit visit) const {
    const Tile bounds = task_.tile;
    const int width = task_.scalars[kWidth];
    const int line = line_of(tile, half);
    const int column = V.gated ? gated_column(bounds.column + line) : bounds.column + line;
#pragma unroll
    for (int i = 0; i < kBlocks * kPairs; ++i) {
      const int row = row_ + i / kPairs * 8 + i % kPairs;
      if (line < bounds.columns && column < width && row < bounds.rows) {
        visit(i / kPairs, 2 * half + i % kPairs, row, column);
      }
    }
  }

  [[nodiscard]] MPK_DEVICE Operand rows_of(int operand) const {
    Operand rows = task_.operands[operand];
    rows.address = reinterpret_cast<u64>(rows.row(task_.tile.row));
    return rows;
  }

  MPK_DEVICE void load_residual(int tile, int half) {
    const Operand residual = rows_of(kResidual);
    for_each_output(tile, half, [&](int block, int element, int row, int column) {
      residual_[tile][block][element] = load_element<V.residual>(residual.row(row), column);
    });
  }

  /// Writes the diagonal of this thread's accumulators to scratch.
  MPK_DEVICE void share_partials(const Sums<V>& sums) const {
#pragma unroll
    for (int i = 0; i < kTiles * V.mma_blocks() * 4; ++i) {
      const int tile = i / 4 / V.mma_blocks();
      const int block = i / 4 % V.mma_blocks();
      const int line = line_of(tile, i % 4 / 2);
      const int fold = V.fold() > 1 ? line / V.weight_rows : 0;
      const int row = block * 8 + row_ + i % 2 - fold * V.batch_tile;
      if (row >= 0 && row < V.batch_tile)
        partial(me_.warp / 4, line, row) = sums[tile][block][i % 4];
    }
  }

  /// Sums over warpgroups and folds, in a fixed order, into block 0.
  MPK_DEVICE void gather_partials(Sums<V>& sums, int tile) const {
#pragma unroll
    for (int element = 0; element < 4; ++element) {
      const int line = line_of(tile, element / 2);
      const int row = row_ + element % 2;
      if (line >= V.weight_rows || element % 2 >= kPairs || row >= V.batch_tile) continue;
      float sum = 0;
#pragma unroll
      for (int i = 0; i < 2 * V.fold(); ++i)
        sum += partial(i % 2, line + i / 2 * V.weight_rows, row);
      sums[tile][0][element] = sum;
    }
  }

  MPK_DEVICE void store(const Sums<V>& sums, int tile, int half) const {
    const Operand output = rows_of(kOutput);
    const Operand exact = rows_of(kExactOutput);
    const int shift = task_.tile.slice * task_.scalars[kSliceStride];
    for_each_output(tile, half, [&](int block, int element, int row, int column) {
      const float scale = V.norm ? scales()[row] : 1;
      const auto linear = [&](int e) { return sums[tile][block][e] * scale + bias_[tile][e / 2]; };
      float value = linear(element);
      if constexpr (V.gated) value = silu(value) * linear(element + 2);
      if constexpr (V.residual != kAbsent) value += residual_[tile][block][element];
      store_element<V.output>(output.row(row), shift + column, value);
      if constexpr (V.exact_output) store_element<DType::f32>(exact.row(row), column, value);
    });
  }

  const Descriptor& task_;
  Thread me_;
  int line_;  ///< This thread's first weight line.
  int row_;   ///< This thread's first activation row.
  float gain_scale_ = 1;
  float bias_[kTiles][2] = {};
  float residual_[kTiles][kBlocks][4] = {};
};

}  // namespace mpk::linear
