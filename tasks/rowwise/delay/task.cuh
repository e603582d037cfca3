#pragma once

#include "tasks/rowwise/copy/task.cuh"
#include "tasks/rowwise/delay/params.h"

namespace mpk::delay {

template <Config C, Variant V>
struct Task : MathOnly<C> {
  static MPK_DEVICE void compute(Pipeline<C>& pipe, const Descriptor& task, Thread me) {
    const Tile tile = task.tile;
    const auto load = [&](int operand, int row) {
      return load_integer(task.operands[operand], row);
    };
    const auto checked = [&](int index, int count) {
      return Pipeline<C>::checked_index(task, index, count);
    };
    pipe.await_inputs();
#pragma unroll 1
    for (int i = me.index(); i < tile.rows * tile.columns; i += kMathThreads) {
      const int row = tile.row + i / tile.columns;
      const int offset = (tile.column + i % tile.columns) * V.piece_bytes;
      const Places places = places_of(constant<V>(), task, row, load, checked);
      copy::copy_piece<V.piece_bytes>(task.operands[kOutput].row(row) + offset,
                                      places.before + offset);
      if (places.own != nullptr)
        copy::copy_piece<V.piece_bytes>(places.own + offset,
                                        task.operands[kInput].row(row) + offset);
    }
  }
};

}  // namespace mpk::delay
