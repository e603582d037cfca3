#pragma once

#include "tasks/pipeline/math_only.cuh"
#include "tasks/rowwise/clear/params.h"

namespace mpk::clear {

template <Config C, Variant V>
struct Task : MathOnly<C> {
  static MPK_DEVICE void compute(Pipeline<C>& pipe, const Descriptor& task, Thread me) {
    constexpr u32 kWord = kEmpty * 0x01010101U;
    const Tile tile = task.tile;
    pipe.await_inputs();
#pragma unroll 1
    for (int i = me.warp; i < task.scalars[kMailboxes] * tile.rows; i += kMathWarps) {
      char* row = task.operands[i / tile.rows].row(tile.row + i % tile.rows);
#pragma unroll 1
      for (int piece = tile.column + me.lane; piece < tile.column + tile.columns; piece += 32)
        ptx::store128(row + i64{16} * piece, {{kWord, kWord, kWord, kWord}});
    }
  }
};

}  // namespace mpk::clear
