// How floats become codes and scales. Every division is rounded, so all executors agree exactly.
#pragma once

#include "tasks/formats/narrow.h"

namespace mpk {

/// The scale, exact in its own type, that brings a magnitude of `most` to the largest code.
MPK_HOST_DEVICE constexpr float scale_for(DType codes, DType scales, float most) {
  const float wanted = greater(lesser(most, 0x1.fffffep127F) / largest_of(codes), 0x1p-126F);
  // A power of two is rounded up, so that nothing saturates.
  if (scales == DType::ue8m0) return float_of((word_of(wanted) + 0x7fffff) & 0x7f800000);
  if (scales == DType::fp8_e4m3) return from_narrow(scales, greater(to_narrow(scales, wanted), 1));
  return wanted;
}

/// What a value counts as, in the search for its group's largest magnitude. A NaN that no code can
/// hold counts as infinity, and nothing else does, so that a plain maximum finds it.
MPK_HOST_DEVICE constexpr float magnitude_in_group(DType codes, float value) {
  constexpr u32 kInfinity = 0x7f800000;
  const u32 magnitude = word_of(value) & 0x7fffffff;
  if (magnitude > kInfinity) return float_of(has_nan(codes) ? 0 : kInfinity);
  return float_of(lesser(magnitude, kInfinity - 1));
}

/// `scale`, or NaN if `most`, the group's largest `magnitude_in_group`, stands for a NaN.
MPK_HOST_DEVICE constexpr float scale_or_nan(float scale, float most) {
  return word_of(most) == 0x7f800000 ? float_of(0x7fc00000) : scale;
}

/// The row of scales that serves a row of values. Blocks of rows start afresh in each matrix.
template <class T>
MPK_HOST_DEVICE constexpr T scale_row(T row, T matrix_rows, T block_rows) {
  return row / matrix_rows * ceil_div(matrix_rows, block_rows) + row % matrix_rows / block_rows;
}

/// Keeps a finite value finite in a 16-bit type.
MPK_HOST_DEVICE constexpr float saturated(DType type, float value) {
  const u32 most = word_of(type == DType::f16 ? 65504.0F : 0x1.fep127F);
  const u32 magnitude = word_of(value) & 0x7fffffff;
  const bool over = bits_of(type) == 16 && magnitude > most && magnitude < 0x7f800000;
  return over ? float_of(word_of(value) - magnitude + most) : value;
}

}  // namespace mpk
