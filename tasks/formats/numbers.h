// Element types on the host.
#pragma once

#include <array>
#include <bit>
#include <cstring>
#include <span>

#include "tasks/formats/narrow.h"

namespace mpk {

inline float from_bf16(u16 bits) { return std::bit_cast<float>(u32{bits} << 16); }

/// Rounds to nearest even.
inline u16 to_bf16(float value) {
  const u32 bits = std::bit_cast<u32>(value);
  if ((bits & 0x7fffffffU) > 0x7f800000U) return 0x7fff;
  return static_cast<u16>((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

inline float from_f16(u16 bits) {
  const u32 sign = (bits & 0x8000U) << 16;
  const u32 rest = (bits & 0x7fffU) << 13;
  // The multiplication moves the exponent's bias, and normalises subnormals.
  const u32 finite = std::bit_cast<u32>(std::bit_cast<float>(rest) * 0x1p112F);
  return std::bit_cast<float>(sign | ((bits & 0x7c00U) == 0x7c00U ? rest | 0x7f800000U : finite));
}

inline u16 to_f16(float value) { return std::bit_cast<u16>(static_cast<_Float16>(value)); }

inline float get_element(DType type, const void* row, i64 column) {
  if (is_narrow(type)) return from_narrow(type, get_code(type, row, column));
  const char* at = static_cast<const char*>(row) + column * size_of(type);
  if (type == DType::f32) {
    float value = 0;
    std::memcpy(&value, at, 4);
    return value;
  }
  u16 bits = 0;
  std::memcpy(&bits, at, 2);
  return type == DType::bf16 ? from_bf16(bits) : from_f16(bits);
}

inline void set_element(DType type, void* row, i64 column, float value) {
  if (is_narrow(type)) {
    set_code(type, row, column, to_narrow(type, value));
    return;
  }
  char* at = static_cast<char*>(row) + column * size_of(type);
  if (type == DType::f32) {
    std::memcpy(at, &value, 4);
  } else {
    const u16 bits = type == DType::bf16 ? to_bf16(value) : to_f16(value);
    std::memcpy(at, &bits, 2);
  }
}

inline void get_elements(DType type, const void* row, i64 first, std::span<float> values) {
  for (float& value : values) value = get_element(type, row, first++);
}

inline void set_elements(DType type, void* row, i64 first, std::span<const float> values) {
  for (const float value : values) set_element(type, row, first++, value);
}

/// Writes the codes `code(column)` of columns [begin, end), with zeros in the rest of the last
/// byte. `begin` is a multiple of 4, so that it starts a byte.
template <class Code>
void set_codes(DType type, void* row, i64 begin, i64 end, Code code) {
  const int bits = bits_of(type);
  char* to = static_cast<char*>(row) + begin * bits / 8;
  for (i64 first = begin; first < end; first += 4) {
    const int count = static_cast<int>(lesser(end - first, 4));
    u32 word = 0;
    for (int i = 0; i < count; ++i) word |= code(first + i) << i * bits;
    for (int bit = 0; bit < count * bits; bit += 8) *to++ = static_cast<char>(word >> bit);
  }
}

inline float rounded(DType type, float value) {
  u32 bits = 0;
  set_element(type, &bits, 0, value);
  return get_element(type, &bits, 0);
}

inline int get_integer(const void* at) {
  int value = 0;
  std::memcpy(&value, at, sizeof value);
  return value;
}

inline void set_integer(void* at, int value) { std::memcpy(at, &value, sizeof value); }

}  // namespace mpk
