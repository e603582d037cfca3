// mma.sync on floats of 8 bits or fewer, each form with an emulation that widens the same fragments
// to bf16. The emulation serves GPUs that lack the instruction, and checks it on those that have
// it.
#pragma once

#include "tasks/formats/narrow.h"
#include "tasks/ptx/floats.cuh"
#include "tasks/ptx/mma.cuh"

namespace mpk::ptx {

struct MmaForm {
  DType a, b;
  int lane_bits;  ///< 8 for K = 32, or 4 for K = 64.
  DType scales;   ///< If the instruction applies them,
  int group;      ///< one for this many values.
};

/// Scales take a byte for each group. Threads 0 and 1 of quad g give those of A's rows g and g + 8,
/// and thread 0 those of B's column g.
struct MmaOperands {
  Bits128 a;
  u32 b[2];
  u32 a_scales, b_scales;
};

MPK_DEVICE u32 times_power_of_two(u32 bf16_pair, int exponent) {
  return multiply_pairs<DType::bf16>(bf16_pair, (exponent + 127) * 0x00800080U);
}

/// Value i of each half of a register, in bf16. A NaN or an infinity becomes a number past the
/// type's largest.
template <DType T, int LaneBits>
MPK_DEVICE u32 widen_finite_pair(u32 lanes, int i) {
  constexpr NarrowFormat kFormat = format_of(T);
  constexpr int kLow = low_bit(T, 16);
  const u32 codes = lanes >> (i * LaneBits + low_bit(T, LaneBits));
  const u32 placed = (codes << (16 - bits_of(T)) & 0x80008000U) |
                     (codes << kLow & ((kFormat.sign() - 1) << kLow) * 0x10001U);
  return times_power_of_two(placed, 127 - kFormat.bias());
}

/// The same, but a NaN or an infinity becomes a NaN.
template <DType T, int LaneBits>
MPK_DEVICE u32 widen_pair(u32 lanes, int i) {
  const u32 pair = widen_finite_pair<T, LaneBits>(lanes, i);
  if constexpr (bits_of(T) < 8) return pair;
  // Times 1.125 x 2^119 or 2^112, only a number past the largest overflows, and zero times that is
  // NaN.
  constexpr u32 kFactor = T == DType::fp8_e4m3 ? 0x7b107b10U : 0x77807780U;
  return multiply_add_pairs(multiply_pairs<DType::bf16>(pair, kFactor), 0, pair);
}

/// A sum does not depend on the order of K, and a thread holds the same K of both operands. So each
/// thread widens its own values, and nothing moves between threads but the scales.
template <MmaForm F>
MPK_DEVICE void emulate_mma(float (&d)[4], const MmaOperands& in) {
  constexpr int kHalfK = 128 / F.lane_bits;  // Of a register of each of a quad's threads.
  constexpr int kSpan = F.scales == kAbsent ? kHalfK : lesser(F.group, kHalfK);
  const int thread = static_cast<int>(threadIdx.x % 4);
#pragma unroll
  for (int k = 0; k < 2 * kHalfK; k += kSpan) {
    const int half = k / kHalfK;
    const u32 b = thread * kHalfK / 4 / kSpan == k % kHalfK / kSpan ? in.b[half] : 0;
    float part[4] = {};
#pragma unroll
    for (int i = 0; i < 16 / F.lane_bits; i += 2) {
      Bits128 a;
#pragma unroll
      for (int r = 0; r < 4; ++r)
        a.word[r] = widen_pair<F.a, F.lane_bits>(in.a.word[2 * half + r % 2], i + r / 2);
      mma<DType::bf16>(part, a, widen_pair<F.b, F.lane_bits>(b, i),
                       widen_pair<F.b, F.lane_bits>(b, i + 1));
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if constexpr (F.scales != kAbsent) {
        const auto scale = [&](u32 codes) {
          return from_narrow(F.scales, codes >> k / F.group * 8 & 0xff);
        };
        part[i] *= scale(__shfl_sync(~0U, in.a_scales, i / 2, 4));
        part[i] *= scale(__shfl_sync(~0U, in.b_scales, 4 * (2 * thread + i % 2)));
      }
      d[i] += part[i];
    }
  }
}

#define MPK_MMA(shape, kind, types, scales)                                                       \
  asm("mma.sync.aligned.m16n8" shape ".row.col" kind ".f32." types                                \
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3}" scales ";"                \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                            \
      : "r"(in.a.word[0]), "r"(in.a.word[1]), "r"(in.a.word[2]), "r"(in.a.word[3]), "r"(in.b[0]), \
        "r"(in.b[1]), "r"(in.a_scales), "r"(in.b_scales))
#define MPK_SCALED(shape, kind, vector, types)                            \
  MPK_MMA(shape, ".kind::" kind ".block_scale.scale_vec::" vector, types, \
          ", %10, {0, 0}, %11, {0, 0}")
#define MPK_PAIR(x_size, x, y_size, y)                                      \
  if constexpr (F.a == DType::x_size##_##x && F.b == DType::y_size##_##y) { \
    if constexpr (F.scales != kAbsent) {                                    \
      MPK_SCALED("k32", "mxf8f6f4", "1X", #x "." #y ".f32.ue8m0");          \
    } else if constexpr (bits_of(F.a) == 8 && bits_of(F.b) == 8) {          \
      MPK_MMA("k32", "", #x "." #y ".f32", "");                             \
    } else {                                                                \
      MPK_MMA("k32", ".kind::f8f6f4", #x "." #y ".f32", "");                \
    }                                                                       \
  }
#define MPK_PAIRS(size, x)     \
  MPK_PAIR(size, x, fp8, e4m3) \
  MPK_PAIR(size, x, fp8, e5m2) \
  MPK_PAIR(size, x, fp6, e2m3) \
  MPK_PAIR(size, x, fp6, e3m2) \
  MPK_PAIR(size, x, fp4, e2m1)

/// d[16x8] += a[16xK] b[Kx8]
template <MmaForm F>
MPK_DEVICE void native_mma(float (&d)[4], const MmaOperands& in) {
  if constexpr (F.lane_bits == 8) {
    MPK_PAIRS(fp8, e4m3)
    MPK_PAIRS(fp8, e5m2)
    MPK_PAIRS(fp6, e2m3)
    MPK_PAIRS(fp6, e3m2)
    MPK_PAIRS(fp4, e2m1)
  } else if constexpr (F.scales == DType::ue8m0) {
    MPK_SCALED("k64", "mxf4", "2X", "e2m1.e2m1.f32.ue8m0");
  } else {
    MPK_SCALED("k64", "mxf4nvf4", "4X", "e2m1.e2m1.f32.ue4m3");
  }
}

#undef MPK_PAIRS
#undef MPK_PAIR
#undef MPK_SCALED
#undef MPK_MMA

/// Whether both give this warp the same sums of random operands. The values' exponents are few, so
/// the sums are nearly exact, and any fault of layout is far outside `tolerance`.
template <MmaForm F>
MPK_DEVICE bool emulation_agrees(float tolerance) {
  u32 draws = 0;
  const auto draw = [&](DType type, int lane_bits, u32 sign) {
    const NarrowFormat format = format_of(type);
    u32 lanes = 0;
    for (int shift = low_bit(type, lane_bits); shift < 32; shift += lane_bits) {
      const auto bits = static_cast<u32>(random_bits(threadIdx.x, draws++));
      const u32 code =
          ((format.bias() - 1) << format.mantissa_bits) + bits % (3U << format.mantissa_bits);
      lanes |= (code | (bits >> 16 & sign * format.sign())) << shift;
    }
    return lanes;
  };
  MmaOperands in{};
#pragma unroll
  for (u32& word : in.a.word) word = draw(F.a, F.lane_bits, 1);
#pragma unroll
  for (u32& word : in.b) word = draw(F.b, F.lane_bits, 1);
  if constexpr (F.scales != kAbsent) {
    in.a_scales = draw(F.scales, 8, 0);
    in.b_scales = draw(F.scales, 8, 0);
  }
  float native[4] = {};
  float emulation[4] = {};
  native_mma<F>(native, in);
  emulate_mma<F>(emulation, in);
  bool agrees = true;
#pragma unroll
  for (int i = 0; i < 4; ++i)
    agrees &= fabsf(native[i] - emulation[i]) <= tolerance * (1 + fabsf(emulation[i]));
  return __all_sync(~0U, agrees) != 0;
}

}  // namespace mpk::ptx
