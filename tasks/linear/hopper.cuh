// The product of one stage, on WGMMA.
#pragma once

#include "tasks/linear/params.h"
#include "tasks/pipeline/pipeline.cuh"
#include "tasks/ptx/wgmma.cuh"

namespace mpk::linear {

template <TaskSet Set, Config C, Variant V>
struct Product;

template <Config C, Variant V>
struct Product<TaskSet::hopper, C, V> {
  /// WGMMA reads through the async proxy what the stager wrote through the generic one.
  static MPK_DEVICE void publish_inputs() { ptx::fence_async_shared(); }

  /// Starts to add this warp's share of a stage. On return its earlier stages have been read.
  static MPK_DEVICE void add(Sums<V>& sums, u32 stage, Thread me) {
    const u32 weights = ptx::swizzled_matrix(stage);
    const u32 inputs = ptx::advance_matrix(
        weights,
        V.stage_weight_bytes() + (V.splits_k() ? 0 : me.warp / 4 * V.batch_tile / 2 * kLineBytes));
    ptx::wgmma_fence();
#pragma unroll
    for (int step = 0; step < V.steps(); ++step) {
#pragma unroll
      for (int k = 0; k < kLineBytes; k += 32) {
#pragma unroll
        for (int tile = 0; tile < V.mma_tiles(); ++tile) {
          const int line = step * V.step_weight_lines() + tile * kMmaRows;
          ptx::wgmma<V.type>(
              sums[tile], ptx::advance_matrix(weights, line * kLineBytes + k),
              ptx::advance_matrix(inputs, step * V.step_input_lines() * kLineBytes + k));
        }
      }
    }
    ptx::wgmma_commit();
    ptx::wgmma_wait<1>();
  }

  /// On return every stage has been read and `sums` is complete.
  static MPK_DEVICE void finish(Sums<V>& sums) {
    ptx::wgmma_wait<0>();
#pragma unroll
    for (int i = 0; i < V.mma_tiles() * V.mma_blocks() * 4; ++i) {
      ptx::pin(sums[i / 4 / V.mma_blocks()][i / 4 % V.mma_blocks()][i % 4]);
    }
  }

  /// Whether a stage is still being read when `add` returns.
  static constexpr bool kAsynchronous = true;
};

}  // namespace mpk::linear
