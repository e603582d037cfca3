#pragma once

#include "tasks/common/elements.cuh"
#include "tasks/moe/combine/params.h"
#include "tasks/pipeline/mailbox.cuh"
#include "tasks/pipeline/math_only.cuh"

namespace mpk::combine {

template <Config C, Variant V>
struct Task : MathOnly<C> {
  static MPK_DEVICE void compute(Pipeline<C>& pipe, const Descriptor& task, Thread me) {
    if constexpr (!V.polls) pipe.await_inputs();
    for_each_eight(task.tile, me, [&](int row, int column, int count) MPK_INLINED {
      if constexpr (V.group_rows != 0) {
        if (row % V.group_rows >= load_integer(task.operands[kCounts], row / V.group_rows)) return;
      }
      Eight sum;
      poll<V.polls != 0>(pipe, true, [&](bool fired) MPK_INLINED {
        sum = sum_eight(task, row, column, count);
        bool has_nan = false;
#pragma unroll
        for (const float value : sum.at) has_nan |= isnan(value);
        return fired || !has_nan;
      });
      sum.store<V.output, V.unaligned>(task.operands[kOutput].row(row), column, count);
      if constexpr (V.exact_output)
        sum.store<DType::f32, V.unaligned>(task.operands[kExactOutput].row(row), column, count);
    });
  }

 private:
  template <DType T>
  static MPK_DEVICE Eight load_eight(const char* row, int column, int count) {
    if constexpr (V.polls) return poll_eight<T>(row + i64{column} * size_of(T));
    return Eight::load<T, V.unaligned>(row, column, count);
  }

  static MPK_DEVICE Eight sum_eight(const Descriptor& task, int row, int column, int count) {
    constexpr int kAtOnce = V.unaligned ? 2 : 8;
    const Operand* operands = task.operands;
    Eight residual{};
    if constexpr (V.residual != kAbsent)
      residual = load_eight<V.residual>(operands[kResidual].row(row), column, count);
    Eight sum{};
#pragma unroll kAtOnce
    for (int part = 0; part < V.terms * V.slices; ++part) {
      const int term = part / V.slices;
      const Eight values =
          load_eight<V.input>(operands[kInput].row(row * V.terms + term),
                              column + part % V.slices * task.scalars[kSliceStride], count);
      float weight = 1;
      if constexpr (V.weights != kAbsent) {
        const char* weights = operands[kWeights].row(row);
        weight = V.polls ? poll_element<V.weights>(weights + term * size_of(V.weights))
                         : load_element<V.weights>(weights, term);
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) sum.at[i] = fmaf(values.at[i], weight, sum.at[i]);
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) sum.at[i] += residual.at[i];
    return sum;
  }
};

}  // namespace mpk::combine
