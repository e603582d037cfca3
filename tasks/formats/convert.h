// Conversions between float types, in plain arithmetic that the host and a kernel can share.
#pragma once

#include "tasks/formats/narrow.h"

namespace mpk {

MPK_HOST_DEVICE inline float from_bf16(u16 bits) { return float_of(u32{bits} << 16); }

/// Rounds to nearest even.
MPK_HOST_DEVICE inline u16 to_bf16(float value) {
  const u32 bits = word_of(value);
  if ((bits & 0x7fffffffU) > 0x7f800000U) return 0x7fff;
  return static_cast<u16>((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

MPK_HOST_DEVICE inline float from_f16(u16 bits) {
  const u32 sign = (bits & 0x8000U) << 16;
  const u32 rest = (bits & 0x7fffU) << 13;
  // The multiplication moves the exponent's bias, and normalises subnormals.
  const u32 finite = word_of(float_of(rest) * 0x1p112F);
  return float_of(sign | ((bits & 0x7c00U) == 0x7c00U ? rest | 0x7f800000U : finite));
}

/// Rounds to nearest even.
MPK_HOST_DEVICE inline u16 to_f16(float value) {
  const u32 sign = word_of(value) >> 16 & 0x8000;
  const u32 rest = word_of(value) & 0x7fffffff;
  if (rest > 0x7f800000) return static_cast<u16>(sign | 0x7e00 | (rest >> 13 & 0x3ff));
  // The last bit of this sum is that of a subnormal f16, so the addition does the rounding.
  const u32 subnormal = word_of(float_of(rest) + 0.5F) - word_of(0.5F);
  const u32 normal = (rest - (112U << 23) + 0xfff + (rest >> 13 & 1)) >> 13;
  return static_cast<u16>(sign | (rest < word_of(0x1p-14F) ? subnormal : lesser(normal, 0x7c00)));
}

/// Writes the codes `code(column)` of columns [begin, end), with zeros in the rest of the last
/// byte. `begin` is a multiple of 4, so that it starts a byte.
template <class Index, class Code>
MPK_HOST_DEVICE void set_codes(DType type, void* row, Index begin, Index end, Code code) {
  const int bits = bits_of(type);
  char* to = static_cast<char*>(row) + begin * bits / 8;
  u32 waiting = 0;
  int count = 0;
  for (Index column = begin; column < end; ++column) {
    waiting |= code(column) << count;
    count += bits;
    if (count < 8) continue;
    *to++ = static_cast<char>(waiting);
    waiting >>= 8;
    count -= 8;
  }
  if (count > 0) *to = static_cast<char>(waiting);
}

MPK_HOST_DEVICE inline float rounded(DType type, float value) {
  if (is_narrow(type)) return from_narrow(type, to_narrow(type, value));
  if (type == DType::f32) return value;
  return type == DType::bf16 ? from_bf16(to_bf16(value)) : from_f16(to_f16(value));
}

}  // namespace mpk
