// Element types on the host.
#pragma once

#include <array>
#include <bit>
#include <cstring>
#include <span>

#include "tasks/formats/convert.h"

namespace mpk {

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

inline int get_integer(const void* at) {
  int value = 0;
  std::memcpy(&value, at, sizeof value);
  return value;
}

inline void set_integer(void* at, int value) { std::memcpy(at, &value, sizeof value); }

}  // namespace mpk
