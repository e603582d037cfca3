#pragma once

#include "tasks/common/elements.cuh"
#include "tasks/pipeline/math_only.cuh"
#include "tasks/rowwise/pointwise/params.h"

namespace mpk::pointwise {

template <Config C, Variant V>
struct Task : MathOnly<C> {
  static MPK_DEVICE void compute(Pipeline<C>& pipe, const Descriptor& task, Thread me) {
    pipe.await_inputs();
    for_each_eight(task.tile, me, [&](int row, int column, int count) {
      compute_eight(task, row, column, count);
    });
  }

 private:
  static MPK_DEVICE float gate(float x) {
    if (V.gate == kGelu) return x / 2 * (1 + erff(x * kRootHalf));
    if (V.gate == kTanhGelu) return x / 2 * (1 + tanhf(x * (kTanhLinear + kTanhCubic * x * x)));
    return V.gate == kSilu ? silu(x) : x;
  }

  static MPK_DEVICE void compute_eight(const Descriptor& task, int row, int column, int count) {
    const auto* operands = task.operands;
    // More loads of single values at once would not fit the registers.
    constexpr int kAtOnce = V.unaligned ? 2 : kMaxSlices;
    const auto slice = [&](int s) {
      return Eight::load<V.input, V.unaligned>(operands[kInput].row(row),
                                               column + s * task.scalars[kSliceStride], count);
    };
    Eight result = slice(0);
    Eight bias{};
    Eight up{};
    Eight residual{};
    if constexpr (V.bias) {
      bias = Eight::load<DType::f32, V.unaligned>(operands[kBias].row(0), column, count);
    }
    if constexpr (V.up != kAbsent) {
      up = Eight::load<V.up, V.unaligned>(operands[kUp].row(V.one_up_row ? 0 : row),
                                          column + task.scalars[kUpColumn], count);
    }
    if constexpr (V.residual != kAbsent) {
      residual = Eight::load<V.residual, V.unaligned>(operands[kResidual].row(row), column, count);
    }
#pragma unroll kAtOnce
    for (int s = 1; s < V.slices; ++s) {
      const Eight next = slice(s);
#pragma unroll
      for (int i = 0; i < 8; ++i) result.at[i] += next.at[i];
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if constexpr (V.bias) result.at[i] += bias.at[i];
      if constexpr (V.up != kAbsent) result.at[i] = gate(result.at[i]) * up.at[i];
      if constexpr (V.scaled) result.at[i] *= __int_as_float(task.scalars[kFactor]);
      if constexpr (V.residual != kAbsent) result.at[i] += residual.at[i];
    }
    result.store<V.output, V.unaligned>(operands[kOutput].row(row), column, count);
    if constexpr (V.exact_output) {
      result.store<DType::f32, V.unaligned>(operands[kExactOutput].row(row), column, count);
    }
  }
};

}  // namespace mpk::pointwise
