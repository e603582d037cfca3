#pragma once

#include "tasks/common/elements.cuh"
#include "tasks/pipeline/math_only.cuh"
#include "tasks/rowwise/copy/params.h"

namespace mpk::copy {

template <int Bytes>
MPK_DEVICE void copy_piece(char* to, const char* from) {
  if constexpr (Bytes == 16) {
    ptx::store128(to, ptx::load128(from));
  } else if constexpr (Bytes == 4) {
    ptx::store32(to, ptx::load32(from));
  } else {
    ptx::store16(to, ptx::load16(from));
  }
}

template <Config C, Variant V>
struct Task : MathOnly<C> {
  static MPK_DEVICE void compute(Pipeline<C>& pipe, const Descriptor& task, Thread me) {
    const Tile tile = task.tile;
    pipe.await_inputs();
#pragma unroll 1
    for (int i = me.index(); i < tile.rows * tile.columns; i += kMathThreads) {
      const int row = tile.row + i / tile.columns;
      const int piece = tile.column + i % tile.columns;
      copy_piece<V.piece_bytes>(task.operands[kOutput].row(row) + piece * V.piece_bytes,
                                source(task, row, piece));
    }
  }

 private:
  static MPK_DEVICE const char* source(const Descriptor& task, int row, int piece) {
    if constexpr (V.form == kListed) {
      row = Pipeline<C>::checked_index(task, load_integer(task.operands[kRows], row),
                                       task.scalars[kInputRows]);
    } else if constexpr (V.form == kJoined) {
      if (const int past = piece - task.scalars[kInputPieces]; past >= 0)
        return task.operands[kOther].row(row) + past * V.piece_bytes;
    }
    return task.operands[kInput].row(row) + piece * V.piece_bytes;
  }
};

}  // namespace mpk::copy
