// The product of one stage of narrow weights, on mma.sync. Beside 16-bit inputs they are widened in
// registers. Beside narrow inputs they go to the tensor core as they are.
#pragma once

#include "tasks/gemm/linear/span_scales.cuh"
#include "tasks/gemm/linear/widen.cuh"

namespace mpk::linear {

MPK_HOST_DEVICE constexpr ptx::MmaForm mma_form(const Variant& v) {
  return {v.weights, v.type, v.format().lane_bits, v.block_scaled() ? v.scales : kAbsent, v.group};
}

template <Config C, Variant V>
struct Product<Method::warp_narrow, C, V> : SynchronousProduct<C, V> {
  static MPK_DEVICE void add(Sums<V>& sums, u32 stage, int lines, Thread me) {
#pragma unroll 1
    for (int step = 0; step < V.steps(); ++step) {
      constexpr int kFull = V.step_weight_lines() / kMmaRows;
      if constexpr (kFull > 0) add_tiles<kFull>(sums, {stage, step, 0, me}, lines);
      if (kFull < V.mma_tiles() && has_rows<V>(kFull, me.warp % 4 * 16))
        add_tiles<1>(sums, {stage, step, V.mma_tiles() - 1, me}, lines);
    }
    Pipeline<C>::done_reading();
  }

 private:
  using TileSums = float[V.mma_blocks()][4];
  static constexpr Format kFormat = V.format();
  static constexpr int kMmaK = kFormat.section_k() / 4;
  /// Scales that vary along K apply to each span's own sum. And the FP8 MMA of cc89 keeps only 13
  /// bits of its accumulator, so its spans are summed on their own too, and added up in f32.
  static constexpr bool kSumsSpans =
      ((V.scales != kAbsent || V.input_scales != kAbsent) && !V.block_scaled() &&
       !V.scales_as_it_widens()) ||
      (V.narrow_mma() == NarrowMma::fp8 && C.narrow_mma != NarrowMma::none);
  /// Two MMAs share a load of inputs, and the scaling of their sum if a span covers both.
  static constexpr int kSpan = kSumsSpans ? lesser(scale_span(V), 2 * kMmaK) : 2 * kMmaK;

  struct Place {
    u32 stage;
    int step, tile;
    Thread me;
    /// Otherwise every offset from it is computed ahead of the loop, and held in registers.
    u32 inputs = ptx::opaque(stage + V.stage_weight_bytes() +
                             chunk_offset(first_input_line<V>(me) + me.lane % 8, me.lane / 8));

    [[nodiscard]] MPK_DEVICE u32 weights() const {
      return stage + kFormat.code_offset(step * V.step_weight_lines() + tile * kMmaRows, 0);
    }
    [[nodiscard]] MPK_DEVICE u32 line() const { return me.warp % 4 * 16; }

    [[nodiscard]] MPK_DEVICE Place after(int tiles) const {
      return {stage, step, tile + tiles, me, inputs};
    }

    /// This lane's address for the inputs of the two MMAs that cover value k.
    [[nodiscard]] MPK_DEVICE u32 input_chunks(int k, int block) const {
      const u32 first = constant<V>().input_line(step * V.fold(), k / kFormat.section_k(), 0);
      const u32 half = k / (2 * kMmaK) % 2;
      if constexpr (V.step_input_lines() >= 8) {
        return (inputs ^ half * 64) + (first + 8 * block) * kLineBytes;
      } else {
        return stage + V.stage_weight_bytes() +
               chunk_offset(first + me.lane % V.step_input_lines(), half * 4 + me.lane / 8);
      }
    }
  };

  /// The tiles from `first.tile` on. They share each section's inputs, so they take it together.
  template <int Count>
  static MPK_DEVICE void add_tiles(Sums<V>& sums, const Place& first, int lines) {
    // One chain of sums alone would make each MMA wait for the one before.
    constexpr bool kAlternates = V.mma_tiles() * V.mma_blocks() == 1 && !kSumsSpans;
    TileSums others = {};
    Widener<V> wideners[Count];
#pragma unroll
    for (int t = 0; t < Count; ++t) {
      wideners[t] = {first.after(t).weights(), first.line() + first.me.lane / 4, first.me.lane,
                     live_lines<V>((first.tile + t) * kMmaRows + first.line(), lines)};
    }
    // The assembler would start the loads of all sections at once, and spill the sums.
    // Each copy of a lossless section has its own code for patches.
    constexpr bool kRolls =
        kFormat.is_lossless() || (Count * V.mma_blocks() > 1 && (kSumsSpans || V.mma_blocks() > 1));
#pragma unroll kRolls ? 1 : kFormat.sections()
    for (int i = 0; i < kFormat.sections(); ++i) {
#pragma unroll
      for (int t = 0; t < Count; ++t) {
        TileSums& own = sums[first.tile + t];
        add_section(own, kAlternates ? others : own, wideners[t], i, first.after(t));
      }
    }
#pragma unroll
    for (int i = 0; i < (kAlternates ? 4 : 0); ++i) sums[0][0][i] += others[0][i];
  }

  /// Its two halves go to these sums.
  static MPK_DEVICE void add_section(TileSums& early, TileSums& late, Widener<V>& widen,
                                     int section, const Place& place) {
    const Fragments all = fragments_of(
        Words<V>(place.weights(), place.line(), place.me.lane, section), widen, section);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      add_pair(half == 0 ? early : late, {all.step[2 * half], all.step[2 * half + 1]},
               section * kFormat.section_k() + half * 2 * kMmaK, place);
    }
  }

  /// Adds the two MMAs from value `first` of the block on, for every block of inputs.
  static MPK_DEVICE void add_pair(TileSums& sums, const ptx::Bits128 (&a)[2], int first,
                                  const Place& place) {
#pragma unroll
    for (int k = first; k < first + 2 * kMmaK; k += kSpan) {
      if constexpr (kSumsSpans) {
        const SpanScales<V> scales(place.stage, place.step, place.tile, k, place.me);
#pragma unroll
        for (int block = 0; block < V.mma_blocks(); ++block) {
          if (!on_diagonal<V>(place.line(), block)) continue;
          float parts[4] = {};
          add_span(parts, a, k, block, place);
          scales.add(sums[block], parts, block);
        }
      } else {
#pragma unroll
        for (int block = 0; block < V.mma_blocks(); ++block) {
          if (on_diagonal<V>(place.line(), block)) add_span(sums[block], a, k, block, place);
        }
      }
    }
  }

  static MPK_DEVICE void add_span(float (&sums)[4], const ptx::Bits128 (&a)[2], int first,
                                  int block, const Place& place) {
    const ptx::Bits128 b = ptx::load_matrices(place.input_chunks(first, block));
#pragma unroll
    for (int k = first; k < first + kSpan; k += kMmaK) {
      const int i = k / kMmaK % 2;
      if constexpr (!is_narrow(V.type)) {
        ptx::mma<V.type>(sums, a[i], b.word[2 * i], b.word[2 * i + 1]);
      } else {
        ptx::MmaOperands in{a[i], {b.word[2 * i], b.word[2 * i + 1]}, 0, 0};
        if constexpr (kSpan < kMmaK) in.b[1 - k / kSpan % 2] = 0;  // That half has other scales.
        if constexpr (V.block_scaled()) load_scales(in, k, block, place);
        if constexpr (V.narrow_mma() <= C.narrow_mma) {
          ptx::native_mma<mma_form(V)>(sums, in);
        } else {
          ptx::emulate_mma<mma_form(V)>(sums, in);
        }
      }
    }
  }

  static MPK_DEVICE void load_scales(ptx::MmaOperands& in, int k, int block, const Place& place) {
    constexpr int kBytes = kMmaK / greater(V.group, 1);
    const int lane = place.me.lane;
    in.a_scales = ptx::load_shared<kBytes>(
        place.weights() + kFormat.scale_offset(place.line() + lane % 2 * 8 + lane / 4) +
        k / V.group);
    in.b_scales = ptx::load_shared<kBytes>(
        place.stage +
        constant<V>().input_scale_offset(place.step,
                                         first_input_line<V>(place.me) + 8 * block + lane / 4) +
        k / V.group);
  }
};

}  // namespace mpk::linear
