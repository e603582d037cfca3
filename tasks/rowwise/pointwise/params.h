// output = [up x gate of] (sum of the input's slices [+ bias]) [x factor] [+ residual]
//
// It serves ops that could not be fused, copies, conversions and the end of a split reduction.
#pragma once

#include "tasks/common/base.h"

namespace mpk::pointwise {

enum Operands { kInput, kUp, kBias, kResidual, kOutput, kExactOutput };
enum Scalars { kSliceStride, kUpColumn, kFactor };
enum Gates { kSilu, kIdentity, kGelu, kTanhGelu, kGates };

constexpr int kMaxSlices = 8;
constexpr float kRootHalf = 0.70710678F;
/// The approximate GELU has tanh(x (kTanhLinear + kTanhCubic x^2)) in place of erf(x / sqrt(2)).
constexpr float kTanhLinear = 0.79788456F;
constexpr float kTanhCubic = 0.044715F * kTanhLinear;

struct Variant {
  DType input;
  int slices;
  int unaligned;  ///< Some row is not whole, aligned groups of eight values.
  int bias;
  DType up;
  DType residual;
  DType output;
  int exact_output;  ///< Also writes the result in f32.
  int gate;
  int one_up_row;  ///< Which serves every row.
  int scaled;
};
MPK_FIELDS(Variant, input, slices, unaligned, bias, up, residual, output, exact_output, gate,
           one_up_row, scaled);

}  // namespace mpk::pointwise
