// Element types on the host.
#pragma once

#include <array>
#include <bit>
#include <cstring>
#include <numeric>
#include <span>

#include "tasks/common/base.h"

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

/// Of a multiple of 16 values. Independent lanes let the compiler vectorise without reordering a
/// sum.
inline float dot(std::span<const float> a, const float* b) {
  std::array<float, 16> lanes{};
  for (size_t k = 0; k < a.size(); k += lanes.size()) {
    for (size_t i = 0; i < lanes.size(); ++i) lanes[i] += a[k + i] * b[k + i];
  }
  return std::accumulate(lanes.begin(), lanes.end(), 0.0F);
}

}  // namespace mpk
