#pragma once

namespace mpk {

/// The element type of a tensor. Plans store these numbers.
enum class DType {
  bf16 = 1,
  f16 = 2,
  f32 = 3,
  i32 = 4,
  fp8_e4m3 = 5,
  fp8_e5m2 = 6,
  fp6_e2m3 = 7,  ///< Four values in three bytes, the first in the lowest bits.
  fp6_e3m2 = 8,
  fp4_e2m1 = 9,  ///< Two values in a byte, the first in the low half.
  ue8m0 = 10,    ///< A power of two, for scales.
  int4 = 11,     ///< From -8 to 7, for weights. Two in a byte, the first in the low half.
};

}  // namespace mpk
