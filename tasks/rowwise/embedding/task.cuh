#pragma once

#include "tasks/common/elements.cuh"
#include "tasks/gemm/linear/layout.h"
#include "tasks/pipeline/math_only.cuh"
#include "tasks/rowwise/embedding/params.h"

namespace mpk::embedding {

template <Config C, Variant V>
struct Task : MathOnly<C> {
  static MPK_DEVICE void compute(Pipeline<C>& pipe, const Descriptor& task, Thread me) {
    pipe.await_inputs();
    for_each_eight(task.tile, me, [&](int row, int column, int count) {
      const int id = Pipeline<C>::checked_index(task, load_integer(task.operands[kIds], row),
                                                task.scalars[kTableRows]);
      const Operand table = task.operands[kTable];
      Eight values;
      if constexpr (V.lossless_block != 0) {
        linear::lossless::restore_eight(constant<V.format()>(),
                                        table.row(column / V.lossless_block), id,
                                        column % V.lossless_block, values.at);
      } else {
        values = Eight::load<V.table, false>(linear::packed_chunk(table, id, column / 8), 0, 8);
      }
      values.store<V.output, V.unaligned>(task.operands[kOutput].row(row), column, count);
      if constexpr (V.exact_output)
        values.store<DType::f32, V.unaligned>(task.operands[kExactOutput].row(row), column, count);
    });
  }
};

}  // namespace mpk::embedding
