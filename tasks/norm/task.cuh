#pragma once

#include "tasks/common/elements.cuh"
#include "tasks/norm/params.h"
#include "tasks/pipeline/math_only.cuh"

namespace mpk::norm {

template <Config C, Variant V>
struct Task : MathOnly<C> {
  static MPK_DEVICE void load(Loader<C>& loader, const Descriptor& task) {
    loader.prefetch(task.operands[kGain].row(0), task.tile.columns * size_of(V.gain));
  }

  static MPK_DEVICE void compute(Pipeline<C>& pipe, const Descriptor& task, Thread me) {
    const Tile tile = task.tile;
    const int first = me.index() * 8;
    pipe.await_inputs();
    for (int row = tile.row; row < tile.row + tile.rows; ++row) {
      const char* input = task.operands[kInput].row(row);
      float squares = 0;
      for (int column = first; column < tile.columns; column += kMathThreads * 8) {
        const Eight x = Eight::load<V.input, V.ragged>(input, column, tile.columns - column);
#pragma unroll
        for (const float value : x.at) squares = fmaf(value, value, squares);
      }
      // Rows alternate between two buffers, so that one barrier a row is enough.
      squares = sum_warps(squares, Pipeline<C>::scratch() + row % 2 * kMathWarps, me);
      const float scale = rsqrtf(__fdividef(squares, static_cast<float>(tile.columns)) +
                                 __int_as_float(task.scalars[kEpsilon]));
      for (int column = first; column < tile.columns; column += kMathThreads * 8) {
        const int count = tile.columns - column;
        Eight x = Eight::load<V.input, V.ragged>(input, column, count);
        const Eight gain =
            Eight::load<V.gain, V.ragged>(task.operands[kGain].row(0), column, count);
#pragma unroll
        for (int i = 0; i < 8; ++i) x.at[i] = x.at[i] * scale * gain.at[i];
        x.store<V.output, V.ragged>(task.operands[kOutput].row(row), column, count);
      }
    }
  }

 private:
  static MPK_DEVICE float sum_warps(float value, float* per_warp, Thread me) {
    value = sum_lanes<31>(value);
    if (me.lane == 0) per_warp[me.warp] = value;
    Pipeline<C>::sync_math();
    float sum = 0;
#pragma unroll
    for (int w = 0; w < kMathWarps; ++w) sum += per_warp[w];
    return sum;
  }
};

}  // namespace mpk::norm
