#pragma once

#include "tasks/moe/dispatch/params.h"
#include "tasks/moe/route/top_k.cuh"
#include "tasks/pipeline/math_only.cuh"

namespace mpk::dispatch {

template <Config C, Variant V>
struct Task : MathOnly<C> {
  static MPK_DEVICE void compute(Pipeline<C>& pipe, const Descriptor& task, Thread me) {
    // A count for padding and for each group, which later becomes its place in the list.
    int* counts = reinterpret_cast<int*>(Pipeline<C>::scratch());
    int& segments = counts[V.groups + 1];
    int& listed = counts[V.groups + 2];
    char* schedule = task.operands[kSchedule].row(0);
    const int rows = task.tile.rows;
    for (int i = me.index(); i < V.groups + 3; i += kMathThreads) counts[i] = 0;
    Pipeline<C>::sync_math();
    pipe.await_inputs();

    const int first = first_row(me);
    const int own = first_slot(task, me);
    const auto for_own_rows = [&](auto visit) {
      if (first < rows) visit(first, counts[own]);
      if constexpr (V.rows <= kMathThreads) return;
#pragma unroll 1
      for (int row = first + kMathThreads; row < rows; row += kAtOnce * kMathThreads) {
        int labels[kAtOnce];
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i)
          labels[i] = label_of(task, lesser(row + i * kMathThreads, rows - 1));
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i) {
          if (row + i * kMathThreads < rows)
            visit(row + i * kMathThreads, counts[slot_of(task, labels[i])]);
        }
      }
    };
    for_own_rows([](int /*row*/, int& count) { atomicAdd(&count, 1); });
    Pipeline<C>::sync_math();
    for (int slot = me.index(); slot <= V.groups; slot += kMathThreads) {
      const u32 count = counts[slot];
      if (count == 0) continue;
      const u32 start = counts[slot] = atomicAdd(&listed, counts[slot]);
      ptx::store128(schedule + sizeof(Segment) * atomicAdd(&segments, 1),
                    {{static_cast<u32>(slot - 1), start, count, 0}});
    }
    Pipeline<C>::sync_math();
    for_own_rows([&](int row, int& place) {
      ptx::store32(schedule + list_offset(V.groups, V.rows) + 4 * atomicAdd(&place, 1), row);
    });
    for (int i = segments + me.index(); i < capacity(V.groups, V.rows); i += kMathThreads) {
      ptx::store128(schedule + sizeof(Segment) * i, {});
    }
    if (me.index() == 0) ptx::store32(task.operands[kTally].row(0), segments);
  }

 private:
  static constexpr route::Choice kChoice = V.choice;
  static constexpr int kAtOnce = V.rows > 4 * kMathThreads ? 16 : 1;  ///< Labels in flight.

  /// When it routes, each warp has a token.
  static MPK_DEVICE int first_row(Thread me) {
    if constexpr (kChoice.logits == kAbsent) return me.index();
    return me.lane < kChoice.top_k ? me.warp * kChoice.top_k + me.lane : V.rows;
  }

  static MPK_DEVICE int first_slot(const Descriptor& task, Thread me) {
    if constexpr (kChoice.logits == kAbsent) {
      return me.index() < task.tile.rows ? slot_of(task, label_of(task, me.index())) : 0;
    } else {
      if (me.warp * kChoice.top_k >= task.tile.rows) return 0;
      return 1 + route::Logits<kChoice>(task.operands[kLabels].row(me.warp), me.lane).top_k();
    }
  }

  static MPK_DEVICE int label_of(const Descriptor& task, int row) {
    return load_integer(task.operands[kLabels], row);
  }

  static MPK_DEVICE int slot_of(const Descriptor& task, int label) {
    return label == kPadding ? 0 : 1 + Pipeline<C>::checked_index(task, label, V.groups);
  }
};

}  // namespace mpk::dispatch
