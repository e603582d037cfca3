// A warp's two products with a tile of keys. On WGMMA they only start here.
#pragma once

#include "tasks/attention/prompt/softmax.cuh"
#include "tasks/ptx/mma.cuh"
#include "tasks/ptx/wide_wgmma.cuh"

namespace mpk::prompt {

template <Config C, Variant V>
class Products {
  static constexpr attention::Variant kShape = V.heads.shape;
  static constexpr int kSteps = kShape.width() / 16 / (V.splits_scores() ? V.slices() : 1);
  static constexpr int kKeyBlocks = Softmax<V>::kKeyBlocks;

 public:
  static constexpr bool kWgmma = C.task_set == TaskSet::hopper && !V.splits_scores();
  /// The warp sums whole blocks of the values, even where a head of 96 has only part of them.
  static constexpr int kSumBlocks = kShape.blocks() * 8 / V.slices();
  using Sums = float[kSumBlocks][4];

  /// Takes one block of the warp's queries. Their swizzle is that of their lines in global memory.
  MPK_DEVICE void take_queries(u32 stage, int block, int first_query, int first_line, int lane) {
    const u32 query = first_query + lane % 16;
#pragma unroll
    for (int step = 4 * block; step < lesser(4 * block + 4, kSteps); ++step) {
      queries_[step] =
          ptx::load_matrices(stage + query * linear::kLineBytes +
                             ((step % 4 * 2 + lane / 16) ^ (first_line + query) % 8) * 16);
    }
  }

  /// The head starts at `first_chunk` of the stage.
  MPK_DEVICE void score(Softmax<V>::Scores& scores, u32 stage, int first_chunk, int lane) {
    if constexpr (kWgmma) {
      const u32 matrix = ptx::swizzled_matrix(stage);
      const auto keys = [&](int step) {
        const u32 chunk = first_chunk + 2 * step;
        return ptx::advance_matrix(matrix, chunk / 8 * V.block_bytes() + chunk % 8 * 16);
      };
      ptx::wgmma_fence();
      ptx::wide_wgmma<kShape.type, kKeyBlocks, false>(scores, queries_[0], keys(0));
#pragma unroll
      for (int step = 1; step < kSteps; ++step)
        ptx::wide_wgmma<kShape.type, kKeyBlocks>(scores, queries_[step], keys(step));
      ptx::wgmma_commit();
    } else {
#pragma unroll
      for (int i = 0; i < 4 * kKeyBlocks; ++i) scores[i / 4][i % 4] = 0;
#pragma unroll
      for (int i = 0; i < kSteps * kKeyBlocks / 2; ++i) {
        const int step = i / (kKeyBlocks / 2);
        const int block = i % (kKeyBlocks / 2) * 2;
        const ptx::Bits128 keys =
            ptx::load_matrices(stage + block * 8 * linear::kLineBytes +
                               linear::block_offset(V.tile_keys, lane / 16 * 8 + lane % 8,
                                                    first_chunk + 2 * step + lane / 8 % 2));
        ptx::mma<kShape.type>(scores[block], queries_[step], keys.word[0], keys.word[1]);
        ptx::mma<kShape.type>(scores[block + 1], queries_[step], keys.word[2], keys.word[3]);
      }
    }
  }

  /// `values` is the first of the warp's blocks.
  static MPK_DEVICE void add(Sums& sums, Softmax<V>::Weights& weights, u32 values, int lane) {
    if constexpr (kWgmma) {
      const u32 matrix = ptx::transposed_matrix(values, V.block_bytes());
      ptx::wgmma_fence();
#pragma unroll
      for (int step = 0; step < kKeyBlocks / 2; ++step) {
        ptx::wide_wgmma<kShape.type, kSumBlocks, true, true>(
            sums, weights[step], ptx::advance_matrix(matrix, step * 16 * linear::kLineBytes));
      }
      ptx::wgmma_commit();
    } else {
#pragma unroll
      for (int i = 0; i < kKeyBlocks / 2 * kSumBlocks / 2; ++i) {
        const int step = i / (kSumBlocks / 2);
        const int block = i % (kSumBlocks / 2) * 2;
        const ptx::Bits128 own = ptx::load_matrices_transposed(
            values + step * 16 * linear::kLineBytes +
            linear::block_offset(V.tile_keys, lane % 16, block + lane / 16));
        ptx::mma<kShape.type>(sums[block], weights[step], own.word[0], own.word[1]);
        ptx::mma<kShape.type>(sums[block + 1], weights[step], own.word[2], own.word[3]);
      }
    }
  }

 private:
  ptx::Bits128 queries_[kSteps];
};

}  // namespace mpk::prompt
