// The loop over K of a wide tile with this many rows.
#pragma once

#include "tasks/gemm/wide/layout.cuh"
#include "tasks/gemm/wide/weights.cuh"
#include "tasks/ptx/wide_wgmma.cuh"

namespace mpk::wide {

template <Config C, linear::Variant V, int Rows>
class Product {
  using Pipe = Pipeline<C>;
  static constexpr bool kWgmma = C.task_set == TaskSet::hopper;
  static constexpr int kTiles = Split<C>::kTiles;
  static constexpr int kBlocks = Split<C>::blocks(Rows);
  static constexpr int kSections = V.format().sections();

 public:
  static MPK_DEVICE void run(Sums<C, V>& sums, Pipe& pipe, int depth, int lines, Thread me) {
    __builtin_assume(depth > 0);
    if constexpr (kWgmma && V.weights == kAbsent) {
      run_from_shared(sums[0], pipe, depth, me);
    } else {
      run_from_registers(sums, pipe, depth, lines, me);
    }
  }

 private:
  static MPK_DEVICE Stage next_stage(Pipe& pipe, int section = 0) {
    const Stage stage = pipe.next_stage(StageLayout<V>::bytes(Rows, section));
    Pipe::await_stage(stage);
    // Rows that are not packed arrive through the generic proxy.
    if constexpr (kWgmma && !V.packed_input) ptx::fence_async_shared();
    return stage;
  }

  /// WGMMA reads both operands itself, and each stage's are under way before the last has ended.
  template <int All>
  static MPK_DEVICE void run_from_shared(float (&sums)[All][4], Pipe& pipe, int depth, Thread me) {
    Turn<kStageSlots> previous{};
#pragma unroll 1
    for (int block = 0; block < depth; ++block) {
      const Stage stage = next_stage(pipe);
      const u32 first = ptx::swizzled_matrix(uniform(stage.address));
      const u32 weights =
          ptx::advance_matrix(first, me.warp / 4 * linear::kMmaRows * linear::kLineBytes);
      ptx::wgmma_fence();
#pragma unroll
      for (int k = 0; k < linear::kLineBytes; k += 32) {
        ptx::wide_wgmma<V.type, kBlocks>(sums, ptx::advance_matrix(weights, k),
                                         ptx::advance_matrix(first, V.stage_weight_bytes() + k));
      }
      ptx::wgmma_commit();
      ptx::wgmma_wait<1>();
      if (block > 0) Pipe::arrive(Pipe::control().emptied, previous);
      previous = stage;
    }
    ptx::wgmma_wait<0>();
    ptx::pin(sums);
    Pipe::arrive(Pipe::control().emptied, previous);
  }

  /// On WGMMA, the next section is awaited and widened while this one is multiplied.
  static MPK_DEVICE void run_from_registers(Sums<C, V>& sums, Pipe& pipe, int depth, int lines,
                                            Thread me) {
    Weights<V> weights[kTiles];
    Fragments fragments[kSections][kTiles];
    const auto prepare = [&](int section) {
      const Stage stage = next_stage(pipe, section);
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        if (section == 0)
          weights[tile].load(stage.address, Split<C>::first_line(me, tile), me.lane, lines);
        fragments[section][tile] = weights[tile].section(section);
      }
      return stage;
    };
    Stage stage{};
    if constexpr (kWgmma) stage = prepare(0);
#pragma unroll 1
    for (int block = 0; block < depth; ++block) {
#pragma unroll
      for (int section = 0; section < kSections; ++section) {
        if constexpr (!kWgmma) stage = prepare(section);
        const Stage own = stage;
        start(sums, fragments[section], own.address + StageLayout<V>::input_offset(section), me);
        if (!kWgmma || section == 0) Pipe::done_reading();
        if constexpr (kWgmma) {
          if (section + 1 < kSections || block + 1 < depth)
            stage = prepare((section + 1) % kSections);
          ptx::wgmma_wait<0>();
          ptx::pin(sums[0]);
        }
        Pipe::arrive(Pipe::control().emptied, own);
      }
    }
  }

  static MPK_DEVICE void start(Sums<C, V>& sums, Fragments (&weights)[kTiles], u32 inputs,
                               Thread me) {
    if constexpr (kWgmma) {
      const u32 matrix = ptx::swizzled_matrix(uniform(inputs));
      ptx::pin(weights[0].step);
      ptx::wgmma_fence();
#pragma unroll
      for (int k = 0; k < 4; ++k)
        ptx::wide_wgmma<V.type, kBlocks>(sums[0], weights[0].step[k],
                                         ptx::advance_matrix(matrix, 32 * k));
      ptx::wgmma_commit();
    } else {
#pragma unroll
      for (int i = 0; i < 2 * kBlocks; ++i) {
        const int half = i / kBlocks;
        const int block = i % kBlocks;
        const ptx::Bits128 b =
            ptx::load_matrices(inputs + Split<C>::first_row(me, block) * linear::kLineBytes +
                               linear::chunk_offset(me.lane % 8, 4 * half + me.lane / 8));
#pragma unroll
        for (int j = 0; j < 2 * kTiles; ++j) {
          const int k = j / kTiles;
          ptx::mma<V.type>(sums[j % kTiles][block], weights[j % kTiles].step[2 * half + k],
                           b.word[2 * k], b.word[2 * k + 1]);
        }
      }
    }
  }
};

}  // namespace mpk::wide
