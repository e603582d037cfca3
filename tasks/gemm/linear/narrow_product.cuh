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
    for (int step = 0; step < V.steps(); ++step) add_step(sums, {stage, step, 0, me}, lines);
    Pipeline<C>::done_reading();
  }

 private:
  using TileSums = float[V.mma_blocks()][4];
  static constexpr Format kFormat = V.format();
  static constexpr int kTiles = V.mma_tiles();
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
      return stage + kFormat.code_offset(
                         step * V.step_weight_lines() + constant<V>().tile_line(0, tile), 0);
    }
    [[nodiscard]] MPK_DEVICE u32 line() const { return first_weight_line<V>(me, 0); }

    [[nodiscard]] MPK_DEVICE Place of_tile(int other) const {
      return {stage, step, other, me, inputs};
    }

    /// For the two MMAs of one half of a section.
    [[nodiscard]] MPK_DEVICE ptx::Bits128 load_inputs(int section, int half, int block) const {
      return ptx::load_matrices((inputs ^ half * 64) + constant<V>().section_offset(step, section) +
                                8 * block * kLineBytes);
    }
  };

  /// Those of a section. They stay in registers for all tiles, if they are few.
  class Inputs {
    static constexpr bool kHeld = V.mma_blocks() <= (kSumsSpans ? 1 : 2);

   public:
    MPK_DEVICE void start(const Place& place, int section) {
      section_ = section;
#pragma unroll
      for (int i = 0; i < (kHeld ? 2 * V.mma_blocks() : 0); ++i)
        held_[i % 2][i / 2] = place.load_inputs(section, i % 2, i / 2);
    }

    [[nodiscard]] MPK_DEVICE ptx::Bits128 at(const Place& place, int half, int block) const {
      if constexpr (kHeld) return held_[half][block];
      return place.load_inputs(section_, half, block);
    }

   private:
    int section_ = 0;
    ptx::Bits128 held_[2][kHeld ? V.mma_blocks() : 1] = {};
  };

  /// The tiles share each section's inputs, so they take it together.
  static MPK_DEVICE void add_step(Sums<V>& sums, const Place& place, int lines) {
    // One chain of sums alone would make each MMA wait for the one before.
    constexpr bool kAlternates = kTiles * V.mma_blocks() == 1 && !kSumsSpans;
    // The assembler would start the loads of all sections at once, and spill the sums. And each
    // copy of a lossless section has its own code for patches.
    constexpr bool kRolls = (kFormat.is_lossless() && kTiles > 1) ||
                            kTiles * V.mma_blocks() > (kSumsSpans ? 1 : 12 / kFormat.sections());
    constexpr int kUnrolled = kRolls ? 1 : kFormat.sections();
    TileSums others = {};
    Widener<V> wideners[kTiles];
#pragma unroll
    for (int t = 0; t < kTiles; ++t) {
      wideners[t] = {place.of_tile(t).weights(), place.line() + place.me.lane / 4, place.me.lane,
                     live_lines<V>(first_weight_line<V>(place.me, t), lines)};
    }
#pragma unroll 1
    for (int first = 0; first < kFormat.sections(); first += kUnrolled) {
      const auto load = [&](int i) {
        return Words<V>(place.of_tile(i % kTiles).weights(), place.line(), place.me.lane,
                        first + i / kTiles);
      };
      Words<V> next = load(0);
      Inputs inputs;
#pragma unroll
      for (int i = 0; i < kUnrolled * kTiles; ++i) {
        const int tile = i % kTiles;
        const int section = first + i / kTiles;
        const Words<V> words = next;
        if (tile == 0) inputs.start(place, section);
        if (i + 1 < kUnrolled * kTiles) next = load(i + 1);
        const Fragments all = fragments_of(words, wideners[tile], section);
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          add_pair(kAlternates && half == 1 ? others : sums[tile],
                   {all.step[2 * half], all.step[2 * half + 1]},
                   section * kFormat.section_k() + half * 2 * kMmaK, place.of_tile(tile),
                   [&](int block) { return inputs.at(place, half, block); });
        }
      }
    }
#pragma unroll
    for (int i = 0; i < (kAlternates ? 4 : 0); ++i) sums[0][0][i] += others[0][i];
  }

  /// Adds the two MMAs from value `first` of the block on, for every block of inputs.
  template <class InputsOf>
  static MPK_DEVICE void add_pair(TileSums& sums, const ptx::Bits128 (&a)[2], int first,
                                  const Place& place, InputsOf inputs_of) {
#pragma unroll
    for (int k = first; k < first + 2 * kMmaK; k += kSpan) {
      if constexpr (kSumsSpans) {
        const SpanScales<V> scales(place.stage, place.step, place.tile, k, place.me);
#pragma unroll
        for (int block = 0; block < V.mma_blocks(); ++block) {
          if (!on_diagonal<V>(place.line(), block)) continue;
          float parts[4] = {};
          add_span(parts, a, inputs_of(block), k, block, place);
          scales.add(sums[block], parts, block);
        }
      } else {
#pragma unroll
        for (int block = 0; block < V.mma_blocks(); ++block) {
          if (on_diagonal<V>(place.line(), block))
            add_span(sums[block], a, inputs_of(block), k, block, place);
        }
      }
    }
  }

  static MPK_DEVICE void add_span(float (&sums)[4], const ptx::Bits128 (&a)[2],
                                  const ptx::Bits128& b, int first, int block, const Place& place) {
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
