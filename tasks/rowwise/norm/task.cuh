#pragma once

#include "tasks/common/elements.cuh"
#include "tasks/pipeline/math_only.cuh"
#include "tasks/rowwise/norm/held.cuh"

namespace mpk::norm {

template <Config C, Variant V>
struct Task : MathOnly<C> {
  static MPK_DEVICE void load(Loader<C>& loader, const Descriptor& task) {
    loader.prefetch(task.operands[kGain].row(0), task.tile.columns * size_of(V.gain));
  }

  static MPK_DEVICE void compute(Pipeline<C>& pipe, const Descriptor& task, Thread me) {
    if constexpr (V.held_chunks != 0) {
      pipe.await_inputs();
      norm_held_rows<V>(task, me);
    } else {
      norm_shared_rows(pipe, task, me);
    }
  }

 private:
  static constexpr int kPassColumns = kMathThreads * 8;
  /// A thread keeps its first values of a row, and their gains, so that most rows take one trip to
  /// L2.
  static constexpr int kKept = V.unaligned ? 1 : 2;

  static MPK_DEVICE void norm_shared_rows(const Pipeline<C>& pipe, const Descriptor& task,
                                          Thread me) {
    const Tile tile = task.tile;
    const int first = me.index() * 8;
    const int first_other = first + kKept * kPassColumns;
    const auto load_kept = [&](Eight(&kept)[kKept], auto load) {
#pragma unroll
      for (int i = 0; i < kKept; ++i) {
        const int column = first + i * kPassColumns;
        kept[i] = column < tile.columns ? load(column) : Eight{};
      }
    };
    const auto gain_at = [&](int column) {
      return Eight::load<V.gain, V.unaligned>(task.operands[kGain].row(0), column,
                                              tile.columns - column);
    };
    pipe.await_inputs();
    Eight gains[kKept];
    load_kept(gains, gain_at);
    for (int row = tile.row; row < tile.row + tile.rows; ++row) {
      const char* input = task.operands[kInput].row(row);
      float mean = 0;
      if constexpr (V.centred) mean = mean_of(input, tile.columns, me);
      const auto input_at = [&](int column) {
        return deviations(input, column, tile.columns - column, mean);
      };
      Eight kept[kKept];
      load_kept(kept, input_at);
      float squares = 0;
      const auto add_squares = [&](const Eight& x) {
#pragma unroll
        for (const float value : x.at) squares = fmaf(value, value, squares);
      };
#pragma unroll
      for (const Eight& x : kept) add_squares(x);
      for (int column = first_other; column < tile.columns; column += kPassColumns)
        add_squares(input_at(column));
      // Sums alternate between two buffers, so that one barrier for each is enough.
      squares =
          sum_warps(squares, Pipeline<C>::scratch() + (V.centred ? 1 : row % 2) * kMathWarps, me);
      const float scale = rsqrtf(__fdividef(squares, static_cast<float>(tile.columns)) +
                                 __int_as_float(task.scalars[kEpsilon]));
#pragma unroll
      for (int i = 0; i < kKept; ++i) {
        const int column = first + i * kPassColumns;
        if (column < tile.columns) finish(task, row, column, kept[i], scale, gains[i]);
      }
      for (int column = first_other; column < tile.columns; column += kPassColumns)
        finish(task, row, column, input_at(column), scale, gain_at(column));
    }
  }

  static MPK_DEVICE void finish(const Descriptor& task, int row, int column, Eight x, float scale,
                                const Eight& gain) {
    const int count = task.tile.columns - column;
#pragma unroll
    for (int i = 0; i < 8; ++i)
      x.at[i] = x.at[i] * scale * (V.plus_one ? 1 + gain.at[i] : gain.at[i]);
    if constexpr (V.bias != kAbsent) {
      const Eight bias =
          Eight::load<V.bias, V.unaligned>(task.operands[kBias].row(0), column, count);
#pragma unroll
      for (int i = 0; i < 8; ++i) x.at[i] += bias.at[i];
    }
    x.store<V.output, V.unaligned>(task.operands[kOutput].row(row), column, count);
  }

  static MPK_DEVICE float mean_of(const char* input, int columns, Thread me) {
    float sum = 0;
    for (int column = me.index() * 8; column < columns; column += kPassColumns) {
      const Eight x = Eight::load<V.input, V.unaligned>(input, column, columns - column);
#pragma unroll
      for (const float value : x.at) sum += value;
    }
    return __fdividef(sum_warps(sum, Pipeline<C>::scratch(), me), static_cast<float>(columns));
  }

  static MPK_DEVICE Eight deviations(const char* input, int column, int count, float mean) {
    Eight x = Eight::load<V.input, V.unaligned>(input, column, count);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (V.centred && i < count) x.at[i] -= mean;
    }
    return x;
  }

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
