// The instructions of a formula, and what each means. The float64 reference, the host twin and the
// device code all compute with `apply`.
#pragma once

#ifndef __CUDACC__
#include <cmath>
#endif

#include "tasks/common/base.h"

namespace mpk::formula {

enum Code {
  kConstant,  ///< `a` holds the bits of an f32.
  kGiven,     ///< What the task around the formula has computed, such as a product.
  kRead,      ///< The element that walk `c` leads to.
  kPosition,  ///< That element's index, in place of its value.
  kGather,    ///< As kRead, with step `a` as the walk's index.
  kRowSum,
  kRowMax,
  // Functions of step a,
  kNegate,
  kAbs,
  kFloor,
  kTrunc,
  kRound,
  kSqrt,
  kRsqrt,
  kExp,
  kExpm1,
  kLog,
  kLog1p,
  kTanh,
  kErf,
  kSin,
  kCos,
  kAtan,
  // of a and b,
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kPower,
  kMin,
  kMax,
  kLess,
  kAtMost,
  kEqual,
  kUnequal,
  // and of a, b and c.
  kWhere,
  kCodes
};

struct Step {
  int code;
  int a, b, c;
};
MPK_FIELDS(Step, code, a, b, c);

/// How many of a, b and c are earlier steps.
MPK_HOST_DEVICE constexpr int arity(int code) {
  return code < kGather ? 0 : code < kAdd ? 1 : code < kWhere ? 2 : 3;
}
MPK_HOST_DEVICE constexpr bool has_walk(int code) { return code >= kRead && code <= kGather; }
MPK_HOST_DEVICE constexpr bool is_reduction(int code) { return code == kRowSum || code == kRowMax; }
MPK_HOST_DEVICE constexpr bool is_function(int code) { return code >= kNegate; }

#ifndef __CUDACC__
using std::atan, std::cos, std::erf, std::exp, std::expm1, std::fabs, std::floor, std::log,
    std::log1p, std::pow, std::rint, std::sin, std::sqrt, std::tanh, std::trunc;
#endif

/// A comparison gives 1 or 0. As in PyTorch, the lesser or greater of a NaN and a number is NaN.
template <int Function, class T>
MPK_HOST_DEVICE T apply(T a, T b = 0, T c = 0) {
  static_assert(is_function(Function) && Function < kCodes);
  if constexpr (Function == kNegate) return -a;
  if constexpr (Function == kAbs) return fabs(a);
  if constexpr (Function == kFloor) return floor(a);
  if constexpr (Function == kTrunc) return trunc(a);
  if constexpr (Function == kRound) return rint(a);
  if constexpr (Function == kSqrt) return sqrt(a);
  if constexpr (Function == kRsqrt) return 1 / sqrt(a);
  if constexpr (Function == kExp) return exp(a);
  if constexpr (Function == kExpm1) return expm1(a);
  if constexpr (Function == kLog) return log(a);
  if constexpr (Function == kLog1p) return log1p(a);
  if constexpr (Function == kTanh) return tanh(a);
  if constexpr (Function == kErf) return erf(a);
  if constexpr (Function == kSin) return sin(a);
  if constexpr (Function == kCos) return cos(a);
  if constexpr (Function == kAtan) return atan(a);
  if constexpr (Function == kAdd) return a + b;
  if constexpr (Function == kSubtract) return a - b;
  if constexpr (Function == kMultiply) return a * b;
  if constexpr (Function == kDivide) return a / b;
  if constexpr (Function == kPower) return pow(a, b);
  if constexpr (Function == kMin) return a < b || a != a ? a : b;  // NOLINT(misc-redundant-*)
  if constexpr (Function == kMax) return a > b || a != a ? a : b;  // NOLINT(misc-redundant-*)
  if constexpr (Function == kLess) return a < b ? 1 : 0;
  if constexpr (Function == kAtMost) return a <= b ? 1 : 0;
  if constexpr (Function == kEqual) return a == b ? 1 : 0;
  if constexpr (Function == kUnequal) return a != b ? 1 : 0;
  if constexpr (Function == kWhere) return a != 0 ? b : c;
}

}  // namespace mpk::formula
