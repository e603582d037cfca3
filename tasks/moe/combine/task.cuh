#pragma once

#include "tasks/common/elements.cuh"
#include "tasks/moe/combine/params.h"
#include "tasks/pipeline/math_only.cuh"

namespace mpk::combine {

template <Config C, Variant V>
struct Task : MathOnly<C> {
  static MPK_DEVICE void compute(Pipeline<C>& pipe, const Descriptor& task, Thread me) {
    pipe.await_inputs();
    for_each_eight(task.tile, me, [&](int row, int column, int count) {
      if constexpr (V.group_rows != 0) {
        if (row % V.group_rows >= load_integer(task.operands[kCounts], row / V.group_rows)) return;
      }
      sum_eight(task, row, column, count);
    });
  }

 private:
  static MPK_DEVICE void sum_eight(const Descriptor& task, int row, int column, int count) {
    constexpr int kAtOnce = V.unaligned ? 2 : 8;
    const Operand* operands = task.operands;
    Eight residual{};
    if constexpr (V.residual != kAbsent)
      residual = Eight::load<V.residual, V.unaligned>(operands[kResidual].row(row), column, count);
    Eight sum{};
#pragma unroll kAtOnce
    for (int part = 0; part < V.terms * V.slices; ++part) {
      const int term = part / V.slices;
      const Eight values = Eight::load<V.input, V.unaligned>(
          operands[kInput].row(row * V.terms + term),
          column + part % V.slices * task.scalars[kSliceStride], count);
      float weight = 1;
      if constexpr (V.weights != kAbsent)
        weight = load_element<V.weights>(operands[kWeights].row(row), term);
#pragma unroll
      for (int i = 0; i < 8; ++i) sum.at[i] = fmaf(values.at[i], weight, sum.at[i]);
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) sum.at[i] += residual.at[i];
    sum.store<V.output, V.unaligned>(operands[kOutput].row(row), column, count);
    if constexpr (V.exact_output)
      sum.store<DType::f32, V.unaligned>(operands[kExactOutput].row(row), column, count);
  }
};

}  // namespace mpk::combine
