// Vocabulary shared by host and device code. Device code includes no standard or toolkit header,
// so NVRTC needs nothing but the sources embedded in the compiler.
#pragma once

#include "mpk/dtype.h"
#include "tasks/common/fields.h"

#ifdef __CUDACC__
#define MPK_HOST_DEVICE __attribute__((host)) __attribute__((device))
#define MPK_DEVICE __attribute__((device)) inline __attribute__((always_inline))
/// For a large lambda, which the compiler might otherwise call.
#define MPK_INLINED __attribute__((always_inline))
#define MPK_UNROLLED _Pragma("unroll")
#define MPK_NOT_UNROLLED _Pragma("unroll 1")
#else
#define MPK_HOST_DEVICE
#define MPK_UNROLLED
#define MPK_NOT_UNROLLED
#endif

namespace mpk {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long;
using i64 = long;
static_assert(sizeof(u64) == 8);

/// The type of an optional operand that a task does not have.
constexpr DType kAbsent{};

MPK_HOST_DEVICE constexpr bool is_half(DType type) {
  return type == DType::bf16 || type == DType::f16;
}
MPK_HOST_DEVICE constexpr bool is_float(DType type) {
  return type >= DType::bf16 && type <= DType::f32;
}

/// Numbers of 8 bits or fewer.
MPK_HOST_DEVICE constexpr bool is_narrow(DType type) {
  return type >= DType::fp8_e4m3 && type <= DType::int4;
}

MPK_HOST_DEVICE constexpr int bits_of(DType type) {
  if (type == DType::f32 || type == DType::i32) return 32;
  if (type == DType::fp6_e2m3 || type == DType::fp6_e3m2) return 6;
  if (type == DType::fp4_e2m1 || type == DType::int4) return 4;
  return is_narrow(type) ? 8 : 16;
}

/// In bytes, rounded up.
MPK_HOST_DEVICE constexpr int size_of(DType type) { return (bits_of(type) + 7) / 8; }

template <class T>
MPK_HOST_DEVICE constexpr T ceil_div(T value, decltype(value) step) {
  return (value + step - 1) / step;
}

template <class T>
MPK_HOST_DEVICE constexpr T round_up(T value, decltype(value) step) {
  return ceil_div(value, step) * step;
}

/// A row of values starts on a byte.
MPK_HOST_DEVICE constexpr i64 bytes_of(DType type, i64 values) {
  return ceil_div(values * bits_of(type), 8);
}

template <class T>
MPK_HOST_DEVICE constexpr T lesser(T a, decltype(a) b) {
  return a < b ? a : b;
}

template <class T>
MPK_HOST_DEVICE constexpr T greater(T a, decltype(a) b) {
  return a < b ? b : a;
}

/// The code for the other case is put out of the way.
MPK_HOST_DEVICE constexpr bool is_usually(bool condition) {
  return __builtin_expect(static_cast<i64>(condition), 1) != 0;
}

/// A template argument as a local constant. Device code that calls a member of one with run-time
/// arguments, or passes one on, must use this: from 13.2 on, NVRTC keeps the argument itself in
/// global memory and loads its fields from there.
template <auto Value>
MPK_HOST_DEVICE constexpr auto constant() {
  constexpr auto kCopy = Value;
  return kCopy;
}

/// SplitMix64's `index`th output.
MPK_HOST_DEVICE constexpr u64 random_bits(u64 seed, u64 index) {
  u64 z = seed + (index + 1) * 0x9e3779b97f4a7c15;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
  z = (z ^ z >> 27) * 0x94d049bb133111eb;
  return z ^ z >> 31;
}

}  // namespace mpk
