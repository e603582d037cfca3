#pragma once

#include "tasks/custom/interface.cuh"
#include "tasks/pipeline/math_only.cuh"

namespace mpk::custom {

/// The generated source defines this for each of a graph's own ops, with a static `call`.
template <int Op>
struct Function;

template <Config C, Variant V>
struct Task : MathOnly<C> {
  /// The user's code may hold a loop that no deadline reaches. So an idle stager watches it, and
  /// ends the kernel by force if it is still running a second after the sentinel has given up.
  static MPK_DEVICE void stage(Pipeline<C>& pipe, const Descriptor& /*task*/, Thread me) {
    if (me.warp != (kMathWarps + kStagerWarps) - 1) return;
    u64& finished = Pipeline<C>::control().finished[pipe.task.slot()];
    Pipeline<C>::wait(finished, pipe.task.parity());
    if (!Pipeline<C>::stalled()) return;
    for (const u32 start = ptx::millisecond_tick();
         !ptx::test_wait(finished, pipe.task.parity());) {
      if (ptx::ticks_since(start) > 1000) __trap();
    }
  }

  static MPK_DEVICE void compute(Pipeline<C>& pipe, const Descriptor& task, Thread me) {
    const Tile tile = task.tile;
    Miss miss;
    pipe.await_inputs();
#pragma unroll 1
    for (int row = ceil_div(tile.row, V.row_step); row * V.row_step < tile.row + tile.rows; ++row) {
#pragma unroll 1
      for (int part = tile.column; part < tile.column + tile.columns; ++part) {
        call<0>(task, miss, Block{me.index(), row, part, V.parts, Pipeline<C>::scratch()});
        Block::sync();  // The next call takes over the shared memory.
      }
    }
    if (miss.happened) Pipeline<C>::report_index(task, miss.index);
  }

 private:
  /// Adds the arguments from the `I`th on.
  template <int I, class... Arguments>
  static MPK_DEVICE void call(const Descriptor& task, Miss& miss, Arguments... arguments) {
    if constexpr (I < V.tensors) {
      constexpr Matrix kMatrix = V.tensor[I];
      if constexpr (I < V.inputs) {
        call<I + 1>(task, miss, arguments..., Input(kMatrix, task.operands[I], miss));
      } else {
        call<I + 1>(task, miss, arguments..., Output(kMatrix, task.operands[I], miss));
      }
    } else if constexpr (I < V.tensors + V.numbers) {
      call<I + 1>(task, miss, arguments..., __int_as_float(task.scalars[I - V.tensors]));
    } else {
      Function<V.op>::call(arguments...);
    }
  }
};

}  // namespace mpk::custom
