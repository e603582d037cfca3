#pragma once

#include "tasks/common/elements.cuh"
#include "tasks/embedding/params.h"
#include "tasks/linear/layout.h"
#include "tasks/pipeline/math_only.cuh"

namespace mpk::embedding {

template <Config C, Variant V>
struct Task : MathOnly<C> {
  static MPK_DEVICE void compute(Pipeline<C>& pipe, const Descriptor& task, Thread me) {
    const Tile tile = task.tile;
    const int per_row = ceil_div(tile.columns, 8);
    pipe.await_inputs();
#pragma unroll 1
    for (int i = me.index(); i < tile.rows * per_row; i += kMathThreads) {
      const int row = tile.row + i / per_row;
      const int offset = i % per_row * 8;
      const int column = tile.column + offset;
      const int id = Pipeline<C>::checked_index(task, load_integer(task.operands[kIds], row),
                                                task.scalars[kTableRows]);
      Eight::load<V.table, false>(linear::packed_chunk(task.operands[kTable], id, column / 8), 0, 8)
          .template store<V.output, V.ragged>(task.operands[kOutput].row(row), column,
                                              tile.columns - offset);
    }
  }
};

}  // namespace mpk::embedding
