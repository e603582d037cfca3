#pragma once

#include "tasks/common/elements.cuh"
#include "tasks/pipeline/math_only.cuh"
#include "tasks/rowwise/integers/params.h"

namespace mpk::integers {

template <Config C, Variant V>
struct Task : MathOnly<C> {
  static MPK_DEVICE void compute(Pipeline<C>& pipe, const Descriptor& task, Thread me) {
    const auto load = [&](int operand, int row) {
      return load_integer(task.operands[operand], row);
    };
    const int end = task.tile.row + task.tile.rows;
    pipe.await_inputs();
#pragma unroll 1
    for (int row = task.tile.row + me.index(); row < end; row += kMathThreads)
      ptx::store32(task.operands[kOutput].row(row),
                   integer_at(constant<V>(), task.scalars, row, load));
  }
};

}  // namespace mpk::integers
