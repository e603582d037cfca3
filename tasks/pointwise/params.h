// output = [SiLU-mul of] (sum of the input's slices [+ bias]) [+ residual]
//
// It serves ops that could not be fused, copies, conversions and the end of a split reduction.
#pragma once

#include "tasks/common/base.h"

namespace mpk::pointwise {

enum Operands { kInput, kUp, kBias, kResidual, kOutput, kExactOutput };
enum Scalars { kSliceStride, kUpColumn };

constexpr int kMaxSlices = 8;

struct Variant {
  DType input;
  int slices;
  int ragged;  ///< Some row is not whole, aligned groups of eight values.
  int bias;
  DType up;
  DType residual;
  DType output;
  int exact_output;  ///< Also writes the result in f32.
};

}  // namespace mpk::pointwise
