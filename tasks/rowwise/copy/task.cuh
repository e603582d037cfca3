#pragma once

#include "tasks/common/elements.cuh"
#include "tasks/pipeline/math_only.cuh"
#include "tasks/rowwise/copy/params.h"

namespace mpk::copy {

template <Config C, Variant V>
struct Task : MathOnly<C> {
  static MPK_DEVICE void compute(Pipeline<C>& pipe, const Descriptor& task, Thread me) {
    const Tile tile = task.tile;
    pipe.await_inputs();
#pragma unroll 1
    for (int i = me.index(); i < tile.rows * tile.columns; i += kMathThreads) {
      const int row = tile.row + i / tile.columns;
      const int offset = (tile.column + i % tile.columns) * V.piece_bytes;
      const int source =
          V.gathers ? Pipeline<C>::checked_index(task, load_integer(task.operands[kRows], row),
                                                 task.scalars[kInputRows])
                    : row;
      const char* from = task.operands[kInput].row(source) + offset;
      char* to = task.operands[kOutput].row(row) + offset;
      if constexpr (V.piece_bytes == 16) {
        ptx::store128(to, ptx::load128(from));
      } else if constexpr (V.piece_bytes == 4) {
        ptx::store32(to, ptx::load32(from));
      } else {
        ptx::store16(to, ptx::load16(from));
      }
    }
  }
};

}  // namespace mpk::copy
