// The product of one stage, on WGMMA.
#pragma once

#include "tasks/gemm/linear/product.cuh"
#include "tasks/gemm/linear/span_scales.cuh"
#include "tasks/gemm/linear/widen.cuh"
#include "tasks/ptx/wide_wgmma.cuh"

namespace mpk::linear {

template <Config C, Variant V>
struct Product<Method::warpgroup, C, V> {
  /// WGMMA reads through the async proxy what the stager wrote through the generic one.
  static MPK_DEVICE void publish_inputs() { ptx::fence_async_shared(); }

  /// Starts to add this warp's share of a stage. On return its earlier stages have been read.
  static MPK_DEVICE void add(Sums<V>& sums, u32 stage, int /*lines*/, Thread me) {
    u32 weights = ptx::swizzled_matrix(stage);
    // Only after a real shuffle does the assembler keep the descriptors in uniform registers. With
    // few rows, the shuffle's delay costs more than that saves.
    if constexpr (!V.splits_k()) weights = uniform(weights + me.lane);
    const u32 inputs =
        ptx::advance_matrix(weights, V.stage_weight_bytes() + first_input_line<V>(me) * kLineBytes);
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
    for (auto& tile : sums) ptx::pin(tile);
  }

  /// Whether a stage is still being read when `add` returns.
  static constexpr bool kAsynchronous = true;
};

/// Narrow weights go to WGMMA from registers. Each section is widened while the one before is
/// multiplied.
template <Config C, Variant V>
struct Product<Method::warpgroup_widened, C, V> : SynchronousProduct<C, V> {
  static MPK_DEVICE void publish_inputs() { ptx::fence_async_shared(); }

  static MPK_DEVICE void add(Sums<V>& sums, u32 stage, int lines, Thread me) {
    const u32 line = first_weight_line<V>(me, 0);
    // Only after a real shuffle does the assembler keep the descriptors in uniform registers.
    const u32 inputs = ptx::swizzled_matrix(
        uniform(stage + V.stage_weight_bytes() + first_input_line<V>(me) * kLineBytes + me.lane));
#pragma unroll 1
    for (int step = 0; step < V.steps(); ++step) {
#pragma unroll
      for (int tile = 0; tile < V.mma_tiles(); ++tile) {
        const u32 weights =
            stage + kFormat.code_offset(step * V.step_weight_lines() + 16 * tile, 0);
        Widener<V> widen(weights, line + me.lane / 4, me.lane,
                         live_lines<V>(line + 16 * tile, lines));
#pragma unroll
        for (int section = 0; section < kFormat.sections(); ++section) {
          Fragments own = fragments_of(Words<V>(weights, line, me.lane, section), widen, section);
          ptx::pin(own.step);
          ptx::wgmma_wait<0>();
          start(sums[tile], own,
                ptx::advance_matrix(inputs, constant<V>().section_offset(step, section)));
        }
      }
    }
    ptx::wgmma_wait<0>();
#pragma unroll
    for (auto& tile : sums) ptx::pin(tile);
    Pipeline<C>::done_reading();
  }

 private:
  static constexpr Format kFormat = V.format();

  static MPK_DEVICE void start(float (&sums)[V.mma_blocks()][4], const Fragments& weights,
                               u32 inputs) {
    ptx::wgmma_fence();
#pragma unroll
    for (int k = 0; k < 4; ++k)
      ptx::wide_wgmma<V.type, V.mma_blocks()>(sums, weights.step[k],
                                              ptx::advance_matrix(inputs, 32 * k));
    ptx::wgmma_commit();
  }
};

/// FP8 by FP8. WGMMA's FP8 sums keep fewer bits than f32, so each block is summed on its own, as
/// its scales need anyway.
template <Config C, Variant V>
struct Product<Method::warpgroup_fp8, C, V> : SynchronousProduct<C, V> {
  static MPK_DEVICE void publish_inputs() { ptx::fence_async_shared(); }

  static MPK_DEVICE void add(Sums<V>& sums, u32 stage, int /*lines*/, Thread me) {
#pragma unroll 1
    for (int step = 0; step < V.steps(); ++step) {
#pragma unroll
      for (int tile = 0; tile < V.mma_tiles(); ++tile) {
#pragma unroll
        for (int k = 0; k < kFormat.block_k(); k += kSpan)
          add_span(sums[tile], stage, step, tile, k, me);
      }
    }
    Pipeline<C>::done_reading();
  }

 private:
  static constexpr Format kFormat = V.format();
  static constexpr int kSpan = scale_span(V);

  static MPK_DEVICE void add_span(float (&sums)[V.mma_blocks()][4], u32 stage, int step, int tile,
                                  int first, Thread me) {
    const u32 weights =
        stage + kFormat.code_offset(step * V.step_weight_lines() + tile * kMmaRows, 0);
    const u32 inputs =
        ptx::swizzled_matrix(stage + V.stage_weight_bytes() +
                             (step * V.step_input_lines() + first_input_line<V>(me)) * kLineBytes);
    float parts[V.mma_blocks()][4] = {};
    ptx::pin(parts);
    ptx::wgmma_fence();
#pragma unroll
    for (int k = first; k < first + kSpan; k += 32) {
      ptx::wgmma_fp8<V.weights, V.type>(parts,
                                        ptx::plain_descriptor<kFormat.code_offset(8, 0)>(
                                            weights + kFormat.code_offset(0, k / 16)),
                                        ptx::whole_descriptor(ptx::advance_matrix(inputs, k)));
    }
    ptx::wgmma_commit();
    ptx::wgmma_wait<0>();
    ptx::pin(parts);
    const SpanScales<V> scales(stage, step, tile, first, me);
#pragma unroll
    for (int block = 0; block < V.mma_blocks(); ++block)
      scales.add(sums[block], parts[block], block);
  }
};

}  // namespace mpk::linear
