// A warp's weights for one block of K, in registers.
#pragma once

#include "tasks/gemm/linear/span_scales.cuh"
#include "tasks/gemm/linear/widen.cuh"

namespace mpk::wide {

using linear::Fragments;

template <linear::Variant V, bool Narrow = V.weights != kAbsent>
class Weights {
 public:
  MPK_DEVICE void load(u32 stage, u32 line, int lane, int /*lines*/) {
#pragma unroll
    for (int k = 0; k < 4; ++k)
      own_.step[k] =
          ptx::load_matrices(stage + linear::chunk_offset(line + lane % 16, 2 * k + lane / 16));
  }

  [[nodiscard]] MPK_DEVICE Fragments section(int /*index*/) const { return own_; }

 private:
  Fragments own_;
};

/// Narrow weights stay codes until their section's turn.
template <linear::Variant V>
class Weights<V, true> {
  static constexpr linear::Format kFormat = V.format();
  static constexpr int kScaleWords = V.rounds_scaled_weights() ? kFormat.scale_bytes() / 4 : 0;

 public:
  /// The stage has this many `lines`.
  MPK_DEVICE void load(u32 stage, u32 line, int lane, int lines) {
#pragma unroll
    for (int s = 0; s < kFormat.sections(); ++s) words_[s] = {stage, line, lane, s};
    const int left = lines - static_cast<int>(line);
    widen_ = {stage, line + lane / 4, lane, {left > 0, left > 8}};
#pragma unroll
    for (int i = 0; i < 2 * kScaleWords; ++i) {
      scales_[i % 2][i / 2] = ptx::load_shared<4>(stage + kFormat.scale_offset(line + lane / 4) +
                                                  kFormat.code_offset(i % 2 * 8, 0) + i / 2 * 4);
    }
  }

  MPK_DEVICE Fragments section(int index) {
    Fragments result = linear::fragments_of(words_[index], widen_, index);
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      u32& pair = result.at(i % 2, i / 2);
      pair = scaled(pair, i % 2, index * linear::kBlockK + i / 4 * 16);
    }
    return result;
  }

 private:
  [[nodiscard]] MPK_DEVICE u32 scaled(u32 pair, int h, int k) const {
    if constexpr (kScaleWords == 0) {
      return pair;
    } else {
      const int byte = linear::scale_index(V.scales, V.group, k);
      const u32 word = scales_[h][byte / 4];
      if constexpr (V.scales == V.type)
        return ptx::multiply_pairs<V.type>(pair,
                                           __byte_perm(word, 0, byte % 4 == 0 ? 0x1010 : 0x3232));
      const float scale =
          linear::scale_of<V.scales>(word >> byte % 4 * 8 & ~0U >> (32 - bits_of(V.scales)));
      return ptx::make_pair<V.type>(ptx::low_half<V.type>(pair) * scale,
                                    ptx::high_half<V.type>(pair) * scale);
    }
  }

  linear::Words<V> words_[kFormat.sections()];
  linear::Widener<V> widen_;
  u32 scales_[2][greater(kScaleWords, 1)];
};

}  // namespace mpk::wide
