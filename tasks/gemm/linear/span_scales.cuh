// Scales that vary along K multiply the sums of each span in f32.
#pragma once

#include "tasks/gemm/linear/product.cuh"
#include "tasks/ptx/floats.cuh"

namespace mpk::linear {

/// Where the scale of value k of a block lies, after its line's first.
MPK_HOST_DEVICE constexpr int scale_index(DType type, int group, int k) {
  return k / group * size_of(type);
}

/// The scale in the lowest bits of a word, whose others are zero.
template <DType T>
MPK_DEVICE float scale_of(u32 bits) {
  if constexpr (is_half(T)) return ptx::low_half<T>(bits);
  if constexpr (T == DType::ue8m0) {
    // Code 0 is a subnormal. The last code makes an infinity, and zero times that is its NaN.
    const float power = fmaxf(__uint_as_float(bits << 23), 0x1p-127F);
    return fmaf(power, 0, power);
  }
  return T == DType::f32 ? __uint_as_float(bits) : from_narrow(T, bits);
}

/// The scales of one thread's accumulators in an MMA tile, for the span that starts at k.
template <Variant V>
class SpanScales {
 public:
  MPK_DEVICE SpanScales(u32 stage, int step, int tile, int k, Thread me) {
    if constexpr (V.scales != kAbsent) {
      const u32 line = first_weight_line<V>(me, 0) + me.lane / 4;
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        const u32 rows = V.format().code_offset(
            step * V.step_weight_lines() + constant<V>().tile_line(0, tile) + 8 * h, 0);
        weights_[h] = load<V.scales>(stage + rows + V.format().scale_offset(line) +
                                     scale_index(V.scales, V.group, k));
      }
    }
    if constexpr (V.input_scales != kAbsent) {
      inputs_ = stage +
                constant<V>().input_scale_offset(step, first_input_line<V>(me) + me.lane % 4 * 2) +
                scale_index(stored_scale(V.input_scales), V.input_group, k);
    }
  }

  MPK_DEVICE void add(float (&sums)[4], const float (&parts)[4], int block) const {
#pragma unroll
    for (int e = 0; e < 2; ++e) {
      float input = 1;
      if constexpr (V.input_scales != kAbsent) {
        constexpr int kPitch = V.format().scale_bytes(V.input_scales, V.input_group);
        input = load<stored_scale(V.input_scales)>(inputs_ + (8 * block + e) * kPitch);
      }
#pragma unroll
      for (int h = 0; h < 2; ++h)
        sums[2 * h + e] = fmaf(parts[2 * h + e] * input, weights_[h], sums[2 * h + e]);
    }
  }

 private:
  template <DType T>
  static MPK_DEVICE float load(u32 address) {
    return scale_of<T>(ptx::load_shared<size_of(T)>(address));
  }

  float weights_[2] = {1, 1};
  u32 inputs_ = 0;
};

}  // namespace mpk::linear
