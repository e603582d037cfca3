#pragma once

#include "tasks/common/elements.cuh"
#include "tasks/pipeline/math_only.cuh"
#include "tasks/sampling/advance/params.h"

namespace mpk::advance {

template <Config C, Variant V>
struct Task : MathOnly<C> {
  static MPK_DEVICE void compute(Pipeline<C>& pipe, const Descriptor& task, Thread me) {
    const auto load = [&](int operand, int row) {
      return load_integer(task.operands[operand], row);
    };
    const auto store = [&](int operand, int row, int value) {
      ptx::store32(task.operands[operand].row(row), value);
    };
    pipe.await_inputs();
    bool goes_on = false;
#pragma unroll 1
    for (int row = me.index(); row < task.tile.rows; row += kMathThreads)
      goes_on |= advance_row(constant<V>(), row, load, store);
    goes_on = Pipeline<C>::any_math(goes_on);
    if (me.index() == 0) store(kGoesOn, 0, goes_on);
  }
};

}  // namespace mpk::advance
