// The matmul task, as each kind of warp runs it. Both task sets share it.
#pragma once

#include "tasks/gemm/matmul/stager.cuh"
#include "tasks/gemm/matmul/sums.cuh"
#include "tasks/pipeline/loader.cuh"

namespace mpk::matmul {

template <Config C, Variant V>
struct Task {
  using Pipe = Pipeline<C>;

  static MPK_DEVICE void load(Loader<C>& loader, const Descriptor& task) {
    for (int i = 0, count = task.tile.depth; i < count; ++i) loader.grant(V.stage_bytes());
  }

  static MPK_DEVICE void stage(Pipe& pipe, const Descriptor& task, Thread me) {
    const auto stages = pipe.template take_stages<V.stage_bytes()>(task.tile.depth);
    const int first = first_turn(stages[0], me);
#pragma unroll 1
    for (int i = first; i < task.tile.depth; i += kStagerWarps) {
      Stager<C, V>::fill(pipe, task, stages[i], task.tile.k + i, me.lane);
    }
  }

  static MPK_DEVICE void compute(Pipe& pipe, const Descriptor& task, Thread me) {
    Sums<V> sums(me);
    sums.add_stages(pipe, task.tile.depth);
    sums.store(task);
    Sums<V>::store_gap(task, me);
  }
};

}  // namespace mpk::matmul
