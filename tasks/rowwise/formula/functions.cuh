// `apply` on a GPU. The compiler's own division and roots call a subroutine for rare arguments,
// and its sine uses local memory, so these are written out.
#pragma once

#include "tasks/common/elements.cuh"
#include "tasks/rowwise/formula/steps.h"

namespace mpk::formula {

/// One step of Newton's method makes a quotient that f32 holds exact, as `floor(a / b)` needs.
MPK_DEVICE float quotient(float a, float b) {
  const float shrink = fabsf(b) > 0x1p126F ? 0.25F : 1;  // Past that, __fdividef gives 0.
  a *= shrink;
  b *= shrink;
  const float inverse = __fdividef(1, b);
  const float rough = __fdividef(a, b);
  const float refined = fmaf(fmaf(-rough, b, a), inverse, rough);
  return fabsf(refined) < infinity() ? refined : rough;
}

MPK_DEVICE float square_root(float a) {
  const float inverse = rsqrtf(a);
  const float rough = a * inverse;
  return a == 0 || a == infinity() ? a : fmaf(fmaf(-rough, rough, a), 0.5F * inverse, rough);
}

/// An angle in half turns, from -1 to 1. The two constants add up to 2 pi.
MPK_DEVICE float half_turns(float angle) {
  const float turns = rintf(angle * 0.15915494F);
  return fmaf(turns, 1.7484555e-7F, fmaf(turns, -6.2831855F, angle)) * 0.31830987F;
}

template <int Function>
MPK_DEVICE float apply_on_device(float a, float b = 0, float c = 0) {
  if constexpr (Function == kDivide) {
    return quotient(a, b);
  } else if constexpr (Function == kMultiply) {
    // Never fused with an addition, so that each pass over a long row gets the same value.
    return __fmul_rn(a, b);
  } else if constexpr (Function == kSqrt) {
    return square_root(a);
  } else if constexpr (Function == kRsqrt) {
    return rsqrtf(a);
  } else if constexpr (Function == kSin) {
    return sinpif(half_turns(a));
  } else if constexpr (Function == kCos) {
    return cospif(half_turns(a));
  } else {
    return apply<Function>(a, b, c);
  }
}

}  // namespace mpk::formula
