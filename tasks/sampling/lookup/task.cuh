#pragma once

#include "tasks/common/elements.cuh"
#include "tasks/pipeline/math_only.cuh"
#include "tasks/sampling/lookup/params.h"

namespace mpk::lookup {

template <Config C, Variant V>
struct Task : MathOnly<C> {
  static MPK_DEVICE void compute(Pipeline<C>& pipe, const Descriptor& task, Thread me) {
    constexpr int kAtOnce = 16;
    const int sequence = task.tile.row / V.rows;
    Operand history = task.operands[kHistory];
    history.address = reinterpret_cast<u64>(history.row(sequence * task.scalars[kContext]));
    const auto token_at = [&](int place) { return load_integer(history, place); };
    pipe.await_inputs();
    const int latest = load_integer(task.operands[kTokens], sequence);
    const int position = Pipeline<C>::checked_index(
        task, greater(load_integer(task.operands[kPositions], sequence), 0),
        task.scalars[kContext]);
    int rank = 0;
#pragma unroll 1
    for (int first = me.index(); first < position; first += kAtOnce * kMathThreads) {
      int tokens[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i)
        tokens[i] = token_at(lesser(first + i * kMathThreads, position - 1));
      u32 equal = 0;
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i)
        equal |= tokens[i] == latest && first + i * kMathThreads < position ? 1U << i : 0;
#pragma unroll 1
      for (; equal != 0; equal &= equal - 1)
        rank = greater(rank, rank_of(first + (__ffs(static_cast<int>(equal)) - 1) * kMathThreads,
                                     position, token_at));
    }
    int* ranks = reinterpret_cast<int*>(Pipeline<C>::scratch());
    rank = __reduce_max_sync(kAllLanes, rank);
    if (me.lane == 0) ranks[me.warp] = rank;
    Pipeline<C>::sync_math();
    if (me.index() >= V.rows) return;
#pragma unroll
    for (int warp = 0; warp < kMathWarps; ++warp) rank = greater(rank, ranks[warp]);
    const int source = source_of(rank, position, me.index());
    ptx::store32(task.operands[kOutput].row(task.tile.row + me.index()),
                 source == position ? latest : token_at(source));
  }
};

}  // namespace mpk::lookup
