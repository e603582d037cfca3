// The linear task, as each kind of warp runs it.
#pragma once

#include "tasks/linear/ampere.cuh"
#include "tasks/linear/epilogue.cuh"
#include "tasks/linear/hopper.cuh"
#include "tasks/linear/stager.cuh"
#include "tasks/pipeline/loader.cuh"

namespace mpk::linear {

template <Config C, Variant V>
struct Task {
  using Pipe = Pipeline<C>;
  using Mma = Product<C.task_set, C, V>;

  static MPK_DEVICE void load(Loader<C>& loader, const Descriptor& task) {
    const Tile tile = task.tile;
    Operand weights = task.operands[kWeights];
    weights.address += static_cast<u64>(tile.column) * kLineBytes;
    const int last = tile.k + tile.depth - 1;
    for (int block = tile.k; block <= last; block += V.stage_blocks) {
      // Every stage is full: past the end, the last block repeats against inputs of zero.
      loader.template fill<V.stage_blocks, V.weight_rows * kLineBytes>(
          V.stage_bytes(), tile.columns * kLineBytes,
          [&](int i) { return weights.row(lesser(block + i, last)); });
      if (V.norm && block == tile.k) {
        loader.prefetch(task.operands[kGain].row(0), kGainHeaderBytes + task.scalars[kDepth] * 2);
      }
    }
  }

  static MPK_DEVICE void stage(Pipe& pipe, const Descriptor& task, Thread me) {
    const Stager<C, V> inputs(task, me.lane);
    const int end = task.tile.k + task.tile.depth;
    for (int block = task.tile.k; block < end; block += V.stage_blocks) {
      const Stage stage = pipe.next_stage(V.stage_bytes());
      if (!stage.is_turn_of(me)) continue;
      pipe.await_inputs();
      inputs.run(stage, block);
      Mma::publish_inputs();
      Pipe::arrive(Pipe::control().staged, stage);
    }
  }

  static MPK_DEVICE void compute(Pipe& pipe, const Descriptor& task, Thread me) {
    Epilogue<C, V> epilogue(pipe, task, me);
    Sums<V> sums = {};
    float squares = 0;
    Stage stage{};
    const int depth = task.tile.depth;
    for (int block = 0; block < depth; block += V.stage_blocks) {
      const Stage previous = stage;
      stage = pipe.next_stage(V.stage_bytes());
      Pipe::await_stage(stage);
      if (V.norm && me.index() < V.batch_tile) squares += Pipe::notes(stage)[me.index()];
      Mma::add(sums, stage.address, me);
      if (!Mma::kAsynchronous || block > 0) {
        Pipe::arrive(Pipe::control().emptied, Mma::kAsynchronous ? previous : stage);
      }
    }
    Mma::finish(sums);
    if constexpr (Mma::kAsynchronous) Pipe::arrive(Pipe::control().emptied, stage);
    epilogue.run(sums, squares);
  }
};

}  // namespace mpk::linear
