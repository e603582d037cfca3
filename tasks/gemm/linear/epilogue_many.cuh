// With many rows, each thread finishes the whole sums that it holds.
#pragma once

#include "tasks/gemm/linear/epilogue.cuh"
#include "tasks/gemm/linear/product.cuh"

namespace mpk::linear {

template <Config C, Variant V>
class Epilogue<false, C, V> {
  using Pipe = Pipeline<C>;
  static constexpr int kTiles = V.mma_tiles();
  static constexpr int kBlocks = V.mma_blocks();
  static constexpr int kHalves = V.gated ? 1 : 2;
  /// Results whose residuals are loaded together. A norm's scales need registers too.
  static constexpr int kAtOnce =
      lesser(V.norms_sums() && V.residual != kAbsent ? 8 : 16, 2 * kBlocks);

 public:
  MPK_DEVICE Epilogue(const Pipe& /*pipe*/, const Descriptor& task, Thread me)
      : task_(task),
        me_(me),
        line_(first_weight_line<V>(me, 0) + me.lane / 4),
        row_(first_input_line<V>(me) + me.lane % 4 * 2),
        scale_(task) {
#pragma unroll
    for (int i = 0; i < (V.gathers ? 2 * kBlocks : 0); ++i)
      gathered_[i] = output_row<V>(task, row_ + row(i));
#pragma unroll
    for (int i = 0; i < (V.bias ? 2 * kTiles : 0); ++i) {
      const int line = line_of(i / 2, i % 2);
      if (line < task.tile.columns) {
        bias_[i / 2][i % 2] =
            load_element<DType::f32>(task.operands[kBias].row(0), task.tile.column + line);
      }
    }
  }

  MPK_DEVICE void run(const Sums<V>& sums, float squares) const {
    if constexpr (V.norms_sums()) {
      if (me_.index() < V.batch_tile) Pipe::scratch()[me_.index()] = scale_(squares);
      Pipe::sync_math();
    }
#pragma unroll
    for (int i = 0; i < kTiles * kHalves; ++i) store(sums[i / kHalves], i / kHalves, i % kHalves);
  }

 private:
  static MPK_DEVICE constexpr int row(int i) { return i / 2 * 8 + i % 2; }
  [[nodiscard]] MPK_DEVICE int line_of(int tile, int half) const {
    return constant<V>().tile_line(0, tile) + half * 8 + line_;
  }

  /// Finishes this thread's results in one weight line.
  MPK_DEVICE void store(const float (&sums)[kBlocks][4], int tile, int half) const {
    const Tile bounds = task_.tile;
    const int line = line_of(tile, half);
    const int column = V.gated ? gated_column(bounds.column + line) : bounds.column + line;
    if (line >= bounds.columns || column >= task_.scalars[kWidth]) return;
    const auto own = [&](int operand, DType type, int shift) {
      Operand rows = task_.operands[operand];
      rows.address = reinterpret_cast<u64>(rows.row(V.gathers ? 0 : bounds.row + row_)) +
                     i64{column + shift} * size_of(type);
      rows.pitch = ptx::opaque(rows.pitch);  // Or all the offsets would be held across the lines.
      return rows;
    };
    // Rows count from this thread's first result, unless they are gathered.
    const auto place = [&](int i) { return V.gathers ? gathered_[i] : row(i); };
    const int rows_left = bounds.rows - row_;
#pragma unroll
    for (int first = 0; first < 2 * kBlocks; first += kAtOnce) {
      float residuals[kAtOnce] = {};
      const Operand residual = own(kResidual, V.residual, 0);
#pragma unroll
      for (int i = 0; i < (V.residual != kAbsent ? kAtOnce : 0); ++i) {
        if (row(first + i) < rows_left)
          residuals[i] = load_element<V.residual>(residual.row(place(first + i)), 0);
      }
      const Operand output = own(kOutput, V.output, bounds.slice * task_.scalars[kSliceStride]);
      const Operand exact = own(kExactOutput, DType::f32, 0);
#pragma unroll
      for (int i = first; i < first + kAtOnce; ++i) {
        const float scale = V.norms_sums() ? Pipe::scratch()[row_ + row(i)] : 1;
        const auto side = [&](int h) {
          return sums[i / 2][2 * h + i % 2] * scale + bias_[tile][h];
        };
        const float value = finish<V>(side(half), side(1), residuals[i - first]);
        if (row(i) >= rows_left) continue;
        store_element<V.output>(output.row(place(i)), 0, value);
        if constexpr (V.exact_output) store_element<DType::f32>(exact.row(place(i)), 0, value);
      }
    }
  }

  const Descriptor& task_;
  Thread me_;
  int line_;  ///< This thread's first weight line.
  int row_;   ///< This thread's first activation row.
  NormScale<V> scale_;
  float bias_[kTiles][2] = {};
  u32 gathered_[2 * kBlocks] = {};
};

}  // namespace mpk::linear
