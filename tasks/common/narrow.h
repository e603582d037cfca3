// Floats of 8 bits or fewer, as host and device code both convert them.
#pragma once

#include "tasks/common/base.h"

namespace mpk {

/// A code is a sign, an exponent and a mantissa. UE8M0 is an exponent alone.
struct NarrowFormat {
  int exponent_bits, mantissa_bits;
  u32 largest;  ///< The code of the largest finite value.

  [[nodiscard]] MPK_SHARED constexpr int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  [[nodiscard]] MPK_SHARED constexpr u32 sign() const {
    return 1U << (exponent_bits + mantissa_bits);
  }
};

MPK_SHARED constexpr NarrowFormat format_of(DType type) {
  if (type == DType::fp8_e4m3) return {4, 3, 0x7e};
  if (type == DType::fp8_e5m2) return {5, 2, 0x7b};
  if (type == DType::fp6_e2m3) return {2, 3, 0x1f};
  if (type == DType::fp6_e3m2) return {3, 2, 0x1f};
  if (type == DType::fp4_e2m1) return {2, 1, 0x7};
  return {8, 0, 0xfe};
}

MPK_SHARED constexpr float float_of(u32 bits) { return __builtin_bit_cast(float, bits); }
MPK_SHARED constexpr float power_of_two(int exponent) {
  return float_of(static_cast<u32>(exponent + 127) << 23);
}

MPK_SHARED constexpr float from_narrow(DType type, u32 code) {
  constexpr u32 kInfinity = 0x7f800000;
  constexpr u32 kNan = 0x7fc00000;
  const NarrowFormat format = format_of(type);
  if (type == DType::ue8m0) {
    return float_of(code == 0 ? 1U << 22 : code > format.largest ? kNan : code << 23);
  }
  const u32 rest = code & (format.sign() - 1);
  const u32 sign = (code & format.sign()) != 0 ? 1U << 31 : 0;
  if (rest > format.largest) {
    return float_of(sign | (type == DType::fp8_e5m2 && rest == 0x7c ? kInfinity : kNan));
  }
  // The multiplication moves the exponent's bias, and normalises subnormals.
  return float_of(sign | rest << (23 - format.mantissa_bits)) * power_of_two(127 - format.bias());
}

/// The code of value `column` of a row.
MPK_SHARED inline u32 get_code(DType type, const void* row, i64 column) {
  const int bits = bits_of(type);
  const u8* at = static_cast<const u8*>(row) + column * bits / 8;
  const int shift = static_cast<int>(column * bits % 8);
  const u32 both = shift + bits > 8 ? at[0] | at[1] << 8 : at[0];
  return both >> shift & ((1U << bits) - 1);
}

}  // namespace mpk
