// The linear task, as each kind of warp runs it.
#pragma once

#include "tasks/gemm/linear/ampere.cuh"
#include "tasks/gemm/linear/copy_stager.cuh"
#include "tasks/gemm/linear/epilogue_few.cuh"
#include "tasks/gemm/linear/epilogue_many.cuh"
#include "tasks/gemm/linear/hopper.cuh"
#include "tasks/gemm/linear/line_scales.cuh"
#include "tasks/gemm/linear/narrow_product.cuh"
#include "tasks/gemm/linear/narrow_stager.cuh"
#include "tasks/gemm/linear/stager.cuh"
#include "tasks/pipeline/loader.cuh"

namespace mpk::linear {

template <Config C, Variant V>
struct Task {
  using Pipe = Pipeline<C>;
  using Mma = Product<method_of(C.task_set, V), C, V>;
  static constexpr u32 kWeightLineBytes = V.format().line_bytes();

  static MPK_DEVICE void load(Loader<C>& loader, const Descriptor& task) {
    const Tile tile = task.tile;
    const Operand weights = task.operands[kWeights];
    const char* block = weights.row(tile.k) + static_cast<u64>(tile.column) * kWeightLineBytes;
    for (int left = tile.depth; left > 0;) {
      const bool is_first = left == tile.depth;
      // Every stage is full: past the end, the last block repeats against inputs of zero.
      loader.template fill<V.stage_blocks, V.weight_rows * kWeightLineBytes>(
          V.stage_bytes(), tile.columns * kWeightLineBytes, [&](int /*piece*/) {
            const char* source = block;
            block += --left > 0 ? weights.pitch : 0;
            return source;
          });
      if (V.norm && is_first) {
        loader.prefetch(task.operands[kGain].row(0), task.scalars[kDepth] * 2);
      }
    }
  }

  /// The stager warps take the stages in turn, so that each waits for L2 while the others work.
  static MPK_DEVICE void stage(Pipe& pipe, const Descriptor& task, Thread me) {
    constexpr int kTeam = V.stager_team();
    using Inputs = Stager<staging_of(V), C, V>;
    Inputs inputs(task, me);
    if constexpr (V.norms_inputs()) inputs.take_scales(find_norm_scales<C, V>(pipe, task, me));
    const int count = stage_count(task);
    const auto stages = pipe.template take_stages<V.stage_bytes()>(count);
#pragma unroll 1
    for (int first = (me.warp - kMathWarps) / kTeam; first < count;
         first += kStagerWarps / kTeam * Inputs::kAtOnce) {
      inputs.run(pipe, stages, first, count, [](const Stage& stage) {
        Mma::publish_inputs();
        Pipe::template publish<kTeam>(stage);
      });
    }
  }

  static MPK_DEVICE void compute(Pipe& pipe, const Descriptor& task, Thread me) {
    constexpr int kStride = V.splits_k() ? 2 : 1;
    const auto release = [](Turn<kStageSlots> stage) {
      Pipe::template arrive<kStride>(Pipe::control().emptied, stage);
    };
    const int count = stage_count(task);
    const auto stages = pipe.template take_stages<V.stage_bytes()>(count);
    const int first = V.splits_k() ? me.warp / 4 : 0;
    const int lines = task.tile.columns;
    const LineScales<V> line_scales(task, me);
    Epilogue<V.splits_k(), C, V> epilogue(pipe, task, me);
    Sums<V> sums = {};
    float squares = 0;
    int index = first;
    Stage next = stages[index];  // Worked out during the product before.
#pragma unroll 1
    for (; index < count; index += kStride) {
      const Stage stage = next;
      Pipe::await_stage(stage);
      next = stages[index + kStride];
      const float noted = V.norms_sums() ? Pipe::notes(stage)[me.index() % V.batch_tile] : 0;
      Mma::add(sums, stage.address, lines, me);
      squares += noted;
      if constexpr (!Mma::kAsynchronous) {
        release(stage);
      } else if (index > first) {
        release({stage.number - kStride});
      }
    }
    Mma::finish(sums);
    if (Mma::kAsynchronous && index > first) release({stages[0].number + index - kStride});
    line_scales.apply(sums);
    epilogue.run(sums, squares);
  }

  /// Whether, for this warp, the narrow MMA and its emulation agree.
  static MPK_DEVICE bool mma_agrees(float tolerance) {
    if constexpr (is_narrow(V.type) && V.narrow_mma() <= C.narrow_mma) {
      return ptx::emulation_agrees<mma_form(V)>(tolerance);
    }
    return true;
  }

 private:
  static MPK_DEVICE int stage_count(const Descriptor& task) {
    return static_cast<int>(ceil_div(static_cast<u32>(task.tile.depth), V.stage_blocks));
  }
};

}  // namespace mpk::linear
