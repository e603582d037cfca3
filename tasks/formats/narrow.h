// Numbers of 8 bits or fewer, as host and device code both convert them.
#pragma once

#include "tasks/common/base.h"

namespace mpk {

/// A code is a sign, an exponent and a mantissa. UE8M0 is an exponent alone. An int4 is in
/// two's complement.
struct NarrowFormat {
  int exponent_bits, mantissa_bits;
  u32 largest;  ///< The code of the largest finite value.

  [[nodiscard]] MPK_HOST_DEVICE constexpr int bias() const {
    return (1 << (exponent_bits - 1)) - 1;
  }
  [[nodiscard]] MPK_HOST_DEVICE constexpr u32 sign() const {
    return 1U << (exponent_bits + mantissa_bits);
  }
};

MPK_HOST_DEVICE constexpr NarrowFormat format_of(DType type) {
  if (type == DType::fp8_e4m3) return {4, 3, 0x7e};
  if (type == DType::fp8_e5m2) return {5, 2, 0x7b};
  if (type == DType::fp6_e2m3) return {2, 3, 0x1f};
  if (type == DType::fp6_e3m2) return {3, 2, 0x1f};
  if (type == DType::fp4_e2m1) return {2, 1, 0x7};
  if (type == DType::int4) return {1, 2, 0x7};
  return {8, 0, 0xfe};
}

/// FP6, FP4 and int4 spend every code on a finite value.
MPK_HOST_DEVICE constexpr bool has_nan(DType type) { return bits_of(type) >= 8; }

/// Where a code starts in a lane of a register. In 16 bits its mantissa lines up with a bf16's, and
/// in a byte the MMAs take E2M1 from bits 5 to 2.
MPK_HOST_DEVICE constexpr int low_bit(DType type, int lane_bits) {
  if (lane_bits == 16) return 7 - format_of(type).mantissa_bits;
  return lane_bits == 8 && bits_of(type) == 4 ? 2 : 0;
}

MPK_HOST_DEVICE constexpr float float_of(u32 bits) { return __builtin_bit_cast(float, bits); }
MPK_HOST_DEVICE constexpr u32 word_of(float value) { return __builtin_bit_cast(u32, value); }
MPK_HOST_DEVICE constexpr float power_of_two(int exponent) {
  return float_of(static_cast<u32>(exponent + 127) << 23);
}

MPK_HOST_DEVICE constexpr float from_narrow(DType type, u32 code) {
  constexpr u32 kInfinity = 0x7f800000;
  constexpr u32 kNan = 0x7fc00000;
  const NarrowFormat format = format_of(type);
  if (type == DType::int4) return static_cast<float>(static_cast<int>(code ^ 8) - 8);
  if (type == DType::ue8m0) {
    return float_of(code == 0 ? 1U << 22 : code > format.largest ? kNan : code << 23);
  }
  const u32 rest = code & (format.sign() - 1);
  const u32 sign = (code & format.sign()) != 0 ? 1U << 31 : 0;
  if (rest > format.largest) {
    return float_of(sign | (type == DType::fp8_e5m2 && rest == 0x7c ? kInfinity : kNan));
  }
  const int mantissa = format.mantissa_bits;
  const u32 normal = (rest << (23 - mantissa)) + (static_cast<u32>(127 - format.bias()) << 23);
  const float subnormal = static_cast<float>(rest) * power_of_two(1 - format.bias() - mantissa);
  return float_of(sign | (rest >> mantissa != 0 ? normal : word_of(subnormal)));
}

MPK_HOST_DEVICE constexpr float largest_of(DType type) {
  return from_narrow(type, format_of(type).largest);
}

/// Rounds to nearest even, and saturates, infinities too. As in PTX's cvt.satfinite, NaN becomes
/// the largest value of a type that has no NaN. UE8M0 drops the sign, and its ties go up.
MPK_HOST_DEVICE constexpr u32 to_narrow(DType type, float value) {
  const NarrowFormat format = format_of(type);
  const u32 magnitude = word_of(value) & 0x7fffffff;
  if (magnitude > 0x7f800000) return type == DType::ue8m0 ? 0xff : format.sign() - 1;
  if (type == DType::ue8m0) {
    return magnitude < 3U << 21 ? 0 : lesser((magnitude + (1U << 22)) >> 23, format.largest);
  }
  if (type == DType::int4) return word_of(greater(lesser(value, 7), -8) + 0x1.8p23F) & 15;
  const u32 clamped = lesser(magnitude, word_of(largest_of(type)));
  const auto least_exponent = static_cast<u32>(128 - format.bias());
  const u32 exponent = greater(clamped >> 23, least_exponent);
  // The last bit of this sum is the type's last, so the addition does the rounding.
  const u32 large = (exponent + 23 - format.mantissa_bits) << 23;
  const u32 steps = word_of(float_of(clamped) + float_of(large)) - large;
  return (word_of(value) >> 31 != 0 ? format.sign() : 0) |
         (steps + ((exponent - least_exponent) << format.mantissa_bits));
}

/// The code of value `column` of a row.
MPK_HOST_DEVICE inline u32 get_code(DType type, const void* row, i64 column) {
  const int bits = bits_of(type);
  const u8* at = static_cast<const u8*>(row) + column * bits / 8;
  const int shift = static_cast<int>(column * bits % 8);
  const u32 both = shift + bits > 8 ? at[0] | at[1] << 8 : at[0];
  return both >> shift & ((1U << bits) - 1);
}

/// Keeps the other bits of the bytes that it touches, so two threads must not share a byte.
MPK_HOST_DEVICE inline void set_code(DType type, void* row, i64 column, u32 code) {
  const int bits = bits_of(type);
  u8* at = static_cast<u8*>(row) + column * bits / 8;
  const int shift = static_cast<int>(column * bits % 8);
  const u32 keep = ~(((1U << bits) - 1) << shift);
  at[0] = static_cast<u8>((at[0] & keep) | code << shift);
  if (shift + bits > 8) at[1] = static_cast<u8>((at[1] & keep >> 8) | code << shift >> 8);
}

}  // namespace mpk
