// Keys and values go from L2 straight to registers. Each group of `key_lanes` threads keeps a
// running softmax over its own keys, and a row's groups meet at the end.
#pragma once

#include "tasks/attention/full/params.h"
#include "tasks/pipeline/math_only.cuh"
#include "tasks/rowwise/formula/evaluator.cuh"

namespace mpk::full {

template <Config C, Variant V>
struct Task : MathOnly<C> {
  static MPK_DEVICE void compute(Pipeline<C>& pipe, const Descriptor& task, Thread me) {
    const Tile tile = task.tile;
    pipe.await_inputs();
#pragma unroll 1
    for (int first = 0; first < tile.rows; first += kMathThreads / V.lanes) {
      // A thread past the tile's rows repeats the last one, since all take part in the shuffles.
      const int own = first + me.index() / V.lanes;
      const u32 row = tile.row + lesser(own, tile.rows - 1);
      Softmax softmax = over_keys(task, row, me);
      merge(softmax, me);
      if (own < tile.rows && me.index() % V.lanes < V.key_lanes) store(task, row, softmax, me);
    }
  }

 private:
  static constexpr int kCount = V.chunks() * V.vector;  ///< A thread's columns.
  static constexpr int kGroups = V.lanes / V.key_lanes;
  /// The keys that a thread loads in one trip. A single value's address takes registers too.
  static constexpr int kAtOnce = V.vector == 8 ? 4 : greater(1, lesser(4, 8 / kCount));

  struct Softmax {
    float largest = kLowest;
    float sums[kCount + 1] = {};  ///< Of the values, and last of the shares.
  };

  static MPK_DEVICE int column_of(int i, Thread me) {
    return (i / V.vector * V.key_lanes + me.lane % V.key_lanes) * V.vector + i % V.vector;
  }

  /// Past the row's end it reads the first columns again.
  template <formula::Walk W, int Columns>
  static MPK_DEVICE void read(const Descriptor& task, u32 row, u32 key, Thread me, float* to) {
#pragma unroll
    for (int i = 0; i < kCount; i += V.vector) {
      const int column = column_of(i, me) < Columns ? column_of(i, me) : 0;
      formula::Walker<W>::template load_run<V.vector>(task, row, column, key, to + i);
    }
  }

  static MPK_DEVICE Softmax over_keys(const Descriptor& task, u32 row, Thread me) {
    const int end = task.tile.k + task.tile.depth;
    const int seen = V.causal_rows == 0
                         ? end
                         : lesser(end, static_cast<int>(row % greater(V.causal_rows, 1)) + 1);
    const float scale = __int_as_float(task.scalars[kScale]);
    float query[kCount];
    read<V.query, V.head_size>(task, row, 0, me, query);
    Softmax softmax;
#pragma unroll 1
    for (int first = task.tile.k; first < end; first += kGroups * kAtOnce) {
      const auto key_at = [&](int j) {
        return first + j * kGroups + me.index() % V.lanes / V.key_lanes;
      };
      float keys[kAtOnce][kCount];
      float values[kAtOnce][kCount];
      float scores[kAtOnce] = {};
#pragma unroll
      for (int j = 0; j < kAtOnce; ++j) {
        const u32 key = lesser(key_at(j), end - 1);
        read<V.key, V.head_size>(task, row, key, me, keys[j]);
        read<V.value, V.value_size>(task, row, key, me, values[j]);
        if constexpr (V.mask.type != kAbsent)
          scores[j] = formula::Walker<V.mask>::load(task, row, 0, key);
      }
      float largest = softmax.largest;
#pragma unroll
      for (int j = 0; j < kAtOnce; ++j) {
        float sum = 0;
#pragma unroll
        for (int i = 0; i < kCount; ++i) {
          if (column_of(i, me) < V.head_size) sum = fmaf(query[i], keys[j][i], sum);
        }
        scores[j] += sum_lanes<V.key_lanes - 1>(sum) * scale;
        if (key_at(j) >= seen) scores[j] = -infinity();
        largest = fmaxf(largest, scores[j]);
      }
      raise(softmax, largest);
#pragma unroll
      for (int j = 0; j < kAtOnce; ++j) {
        const float share = expf(scores[j] - largest);
        softmax.sums[kCount] += share;
#pragma unroll
        for (int i = 0; i < kCount; ++i) {
          if (key_at(j) < seen) softmax.sums[i] = fmaf(share, values[j][i], softmax.sums[i]);
        }
      }
    }
    return softmax;
  }

  static MPK_DEVICE void raise(Softmax& softmax, float largest) {
    const float factor = expf(softmax.largest - largest);
    softmax.largest = largest;
#pragma unroll
    for (float& sum : softmax.sums) sum *= factor;
  }

  static MPK_DEVICE void merge(Softmax& softmax, Thread me) {
    float largest[] = {softmax.largest};
    formula::across_lanes<C, formula::kMax, V.lanes, V.key_lanes>(largest, me);
    raise(softmax, largest[0]);
    formula::across_lanes<C, formula::kAdd, V.lanes, V.key_lanes>(softmax.sums, me);
  }

  static MPK_DEVICE void store(const Descriptor& task, u32 row, const Softmax& softmax, Thread me) {
    const float total = softmax.sums[kCount];
    const float inverse = total == 0 ? 0 : formula::quotient(1, total);
    char* output =
        task.operands[kOutput].row(row) + task.tile.slice * V.slice_stride * size_of(V.output);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (column_of(i, me) < V.value_size)
        store_element<V.output>(output, column_of(i, me), softmax.sums[i] * inverse);
    }
    if (V.slice_stride != 0 && column_of(0, me) == 0) {
      constexpr int kColumn = V.log_column();
      store_element<V.output>(output, kColumn,
                              total == 0 ? kLowest : softmax.largest + logf(total));
    }
  }
};

}  // namespace mpk::full
