// The second phase: one warp merges the splits of one row's head.
#pragma once

#include "tasks/attention/params.h"
#include "tasks/common/elements.cuh"
#include "tasks/pipeline/math_only.cuh"

namespace mpk::attention {

template <Config C, Variant V>
struct Merge : MathOnly<C> {
  static MPK_DEVICE void compute(Pipeline<C>& pipe, const Descriptor& task, Thread me) {
    const Tile tile = task.tile;
#pragma unroll 1
    for (int i = me.warp; i < tile.rows * tile.columns; i += kMathWarps) {
      const int row = tile.row + i / tile.columns;
      const int head = tile.column + i % tile.columns;
      const int position = load_integer(task.operands[kPositions], row / V.sequence_rows);
      const int splits = position < 0 ? 0 : History(V, position, task.scalars[kWindow]).splits;
      pipe.await_inputs();
      merge(task.operands[kPartials].row(row) + V.partial_column(head, 0) * 4, splits,
            task.operands[kOutput].row(row) + head * V.head_size * size_of(V.output), me.lane);
    }
  }

 private:
  /// A lane takes eight dimensions, and the lanes that those leave over take other splits.
  static constexpr int kHeadLanes = V.head_size == 96 ? 16 : V.head_size / 8;
  static constexpr int kSideBySide = 32 / kHeadLanes;
  static constexpr int kBatch = lesser(8, ceil_div(V.most_splits, kSideBySide));

  static MPK_DEVICE void merge(const char* partials, int splits, char* output, int lane) {
    const auto partial = [&](int split) { return partials + split * V.partial_floats() * 4; };
    const int column = lane % kHeadLanes * 8;
    const ptx::Bits128 totals = lane < splits ? ptx::load128(partial(lane) + V.head_size * 4)
                                              : ptx::Bits128{{__float_as_uint(kNoScore)}};
    Eight sum{};
#pragma unroll 1
    for (int first = 0; first < splits; first += kBatch * kSideBySide) {
      const auto split = [&](int i) { return first + i * kSideBySide + lane / kHeadLanes; };
      Eight parts[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const bool exists = split(i) < splits && column < V.head_size;
        parts[i] = exists ? Eight::load<DType::f32, false>(partial(split(i)), column, 8) : Eight{};
      }
      const float largest = __uint_as_float(totals.word[0]);
      const float factor = ptx::exp2(largest - max_lanes<31>(largest));
      const float share =
          __fdividef(factor, sum_lanes<31>(factor * __uint_as_float(totals.word[1])));
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const float scale = __shfl_sync(kAllLanes, share, split(i));
#pragma unroll
        for (int d = 0; d < 8; ++d) sum.at[d] += parts[i].at[d] * scale;
      }
    }
#pragma unroll
    for (float& value : sum.at) value = sum_lanes<32 - kHeadLanes>(value);
    if (lane < V.head_size / 8) sum.store<V.output, false>(output, column, 8);
  }
};

}  // namespace mpk::attention
