// The product of one stage, on mma.sync. Four warps stand in for a warpgroup, with the same
// accumulator layout, and skip the blocks that a warpgroup would compute and drop.
#pragma once

#include "tasks/gemm/linear/product.cuh"
#include "tasks/ptx/mma.cuh"

namespace mpk::linear {

template <Config C, Variant V>
struct Product<Method::warp, C, V> : SynchronousProduct<C, V> {
  /// Adds this warp's share of a stage.
  static MPK_DEVICE void add(Sums<V>& sums, u32 stage, int /*lines*/, Thread me) {
    const u32 inputs = stage + V.stage_weight_bytes() + first_input_line<V>(me) * kLineBytes;
#pragma unroll
    for (int step = 0; step < V.steps(); ++step) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        add_half_block(sums, stage + step * V.step_weight_lines() * kLineBytes,
                       inputs + step * V.step_input_lines() * kLineBytes, 4 * half,
                       me.warp % 4 * 16, me.lane);
      }
    }
    Pipeline<C>::done_reading();
  }

 private:
  /// Whether a step has any of the 16 weight lines from `line` on in this MMA tile.
  static MPK_DEVICE bool has_rows(int tile, int line) {
    return (tile + 1) * kMmaRows <= V.step_weight_lines() ||
           tile * kMmaRows + line < V.step_weight_lines();
  }

  /// Covers the 32 values of K in chunks [chunk, chunk + 4).
  static MPK_DEVICE void add_half_block(Sums<V>& sums, u32 weights, u32 inputs, int chunk,
                                        int first_line, int lane) {
    ptx::Bits128 a[V.mma_tiles()][2];
#pragma unroll
    for (int tile = 0; tile < V.mma_tiles(); ++tile) {
      // Rows past the tile's end repeat earlier ones; their results are dropped.
      const int line = tile * kMmaRows + first_line + lane % 16;
      const int source = line < V.step_weight_lines() ? line : line % 8;
#pragma unroll
      for (int k = 0; k < 2; ++k) {
        a[tile][k] =
            has_rows(tile, first_line)
                ? ptx::load_matrices(weights + chunk_offset(source, chunk + 2 * k + lane / 16))
                : ptx::Bits128{};
      }
    }
#pragma unroll
    for (int block = 0; block < V.mma_blocks(); ++block) {
      if (!on_diagonal<V>(first_line, block)) continue;
      const ptx::Bits128 b = ptx::load_matrices(inputs + block * 8 * kLineBytes +
                                                chunk_offset(lane % 8, chunk + lane / 8));
#pragma unroll
      for (int tile = 0; tile < V.mma_tiles(); ++tile) {
        if (!has_rows(tile, first_line)) continue;
        ptx::mma<V.type>(sums[tile][block], a[tile][0], b.word[0], b.word[1]);
        ptx::mma<V.type>(sums[tile][block], a[tile][1], b.word[2], b.word[3]);
      }
    }
  }
};

}  // namespace mpk::linear
