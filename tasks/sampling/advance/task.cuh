#pragma once

#include "tasks/common/elements.cuh"
#include "tasks/pipeline/math_only.cuh"
#include "tasks/sampling/advance/params.h"

namespace mpk::advance {

template <Config C, Variant V>
struct Task : MathOnly<C> {
  static MPK_DEVICE void compute(Pipeline<C>& pipe, const Descriptor& task, Thread me) {
    const Memory memory{task};
    pipe.await_inputs();
    const int least_hits = V.counts_hits ? memory.load(kLeastHits, 0) : 0;
    bool goes_on = false;
    int hits = 0;
#pragma unroll 1
    for (int first = 0; first < task.tile.rows / V.rows; first += kMathThreads) {
      Outcome own{};
      if (first + me.index() < task.tile.rows / V.rows)
        own = advance_sequence<V.rows>(constant<V>(), task.scalars, first + me.index(), memory);
      goes_on |= Pipeline<C>::any_math(own.goes_on);
      if constexpr (V.counts_hits) hits += ptx::named_barrier_count<1, kMathThreads>(own.hit);
    }
    if (me.index() == 0)
      memory.store(kGoesOn, 0,
                   goes_on && (!V.counts_hits || suits(constant<V>(), hits, least_hits)));
  }

 private:
  struct Memory {
    const Descriptor& task;

    [[nodiscard]] MPK_DEVICE int load(int operand, int row) const {
      return load_integer(task.operands[operand], row);
    }
    MPK_DEVICE void store(int operand, int row, int value) const {
      ptx::store32(task.operands[operand].row(row), value);
    }
    MPK_DEVICE void count(int slot, int token) const {
      char* counts = task.operands[kMarks].row(slot * choose::kMarkRows + choose::kCountRow);
      ptx::add_one(reinterpret_cast<float*>(counts) + token);  // Sequences may share a slot.
    }
  };
};

}  // namespace mpk::advance
