// Floats. Of a pair of 16-bit floats in one register, the first is in the low half.
#pragma once

#include "tasks/common/base.h"

namespace mpk::ptx {

template <DType T>
MPK_DEVICE float low_half(u32 pair) {
  if constexpr (T == DType::bf16) {
    return __uint_as_float(pair << 16);
  } else {
    float value = 0;
    asm("{.reg .b16 a, b; mov.b32 {a, b}, %1; cvt.f32.f16 %0, a;}" : "=f"(value) : "r"(pair));
    return value;
  }
}

template <DType T>
MPK_DEVICE float high_half(u32 pair) {
  if constexpr (T == DType::bf16) {
    return __uint_as_float(pair & 0xffff0000U);
  } else {
    return low_half<T>(pair >> 16);
  }
}

template <DType T>
MPK_DEVICE u32 make_pair(float low, float high) {
  u32 pair = 0;
  if constexpr (T == DType::bf16) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

/// A pair of the first or the second of a pair. An instruction that takes it needs no copy.
MPK_DEVICE u32 half_twice(u32 pair, int half) {
  if (half == 0) asm("{.reg .b16 a, b; mov.b32 {a, b}, %0; mov.b32 %0, {a, a};}" : "+r"(pair));
  if (half != 0) asm("{.reg .b16 a, b; mov.b32 {a, b}, %0; mov.b32 %0, {b, b};}" : "+r"(pair));
  return pair;
}

/// (bits & mask) ^ flips in one instruction. With two constants the compiler takes two.
MPK_DEVICE u32 masked_xor(u32 bits, u32 mask, u32 flips) {
  asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(bits) : "r"(mask), "r"(flips));
  return bits;
}

/// a b + c, in bf16.
MPK_DEVICE u32 multiply_add_pairs(u32 a, u32 b, u32 c) {
  u32 sum = 0;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(sum) : "r"(a), "r"(b), "r"(c));
  return sum;
}

template <DType T>
MPK_DEVICE u32 add_pairs(u32 a, u32 b) {
  u32 sum = 0;
  if constexpr (T == DType::bf16) {
    sum = multiply_add_pairs(a, 0x3f803f80U, b);  // Ampere has no bf16 add.
  } else {
    asm("add.rn.f16x2 %0, %1, %2;" : "=r"(sum) : "r"(a), "r"(b));
  }
  return sum;
}

template <DType T>
MPK_DEVICE u32 multiply_pairs(u32 a, u32 b) {
  u32 product = 0;
  if constexpr (T == DType::bf16) {
    // Ampere has no bf16 multiply; adding negative zero changes nothing.
    product = multiply_add_pairs(a, b, 0x80008000U);
  } else {
    asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(product) : "r"(a), "r"(b));
  }
  return product;
}

MPK_DEVICE float exp2(float x) {
  float power = 0;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

}  // namespace mpk::ptx
