// The math warps do all but the loading: they run the prologue into scratch, multiply, and run the
// epilogue. Each warp takes one block of K from each stage.
#pragma once

#include "tasks/gemm/dense/params.h"
#include "tasks/rowwise/formula/evaluator.cuh"

namespace mpk::dense {

template <Config C, Variant V>
struct Task {
  using Pipe = Pipeline<C>;
  using Prologue = formula::Evaluator<C, V.prologue>;
  using Epilogue = formula::Evaluator<C, V.epilogue>;
  static constexpr DType kType = V.geometry.weights;
  static constexpr int kDepth = V.geometry.depth;
  static constexpr int kRows = V.geometry.rows;
  static constexpr int kLines = V.geometry.lines;
  static constexpr int kBlocks = V.geometry.blocks();
  static constexpr int kBlockK = V.geometry.block_k();
  static constexpr int kHeldBlocks = V.geometry.held_blocks;
  static constexpr int kHeldK = V.geometry.held_k();
  static constexpr int kStages = V.geometry.stages();
  static constexpr u32 kStageBytes = V.geometry.stage_bytes();
  static constexpr int kInputsOffset = V.geometry.inputs_offset();
  static constexpr u32 kBlockBytes = kLines * linear::kLineBytes;

  /// Lane l has weight line 8 i + l % 8 in element [i], and a quarter of each block's K.
  using Sums = float[kLines / 8][kRows];

  static MPK_DEVICE void load(Loader<C>& loader, const Descriptor& task) {
    const Tile tile = task.tile;
    const Operand weights = task.operands[kWeights];
    Prologue::prefetch(task);
    Epilogue::prefetch(task);
#pragma unroll 1
    for (int first = 0; first < tile.columns; first += kLines) {
      const u32 bytes = lesser(kLines, round_up(tile.columns - first, 8)) * linear::kLineBytes;
      const char* block =
          weights.row(0) + static_cast<u64>(tile.column + first) * linear::kLineBytes;
#pragma unroll 1
      for (int stage = 0; stage < kBlocks / kMathWarps; ++stage)
        fill<kMathWarps>(loader, block, weights.pitch, bytes);
      if constexpr (kBlocks % kMathWarps != 0)
        fill<kBlocks % kMathWarps>(loader, block, weights.pitch, bytes);
    }
  }

  static MPK_DEVICE void stage(Pipe& pipe, const Descriptor& task, Thread /*me*/) {
    take_stages(pipe, task.tile);
  }

  static MPK_DEVICE void compute(Pipe& pipe, const Descriptor& task, Thread me) {
    const Tile tile = task.tile;
    const auto stages = take_stages(pipe, tile);
    pipe.await_inputs();
    u32 next = 0;
#pragma unroll 1
    for (int first = 0; first < tile.columns; first += kLines) {
      const Tile part{tile.row, tile.rows, tile.column + first,
                      lesser(kLines, tile.columns - first)};
      Epilogue epilogue(task, part, 0, me);
      epilogue.load();  // Its bias and residual arrive during the product.
      if (kHeldBlocks == kBlocks && first == 0) hold_inputs(task, 0);
      Sums sums = {};
#pragma unroll 1
      for (int block = 0; block < kBlocks; block += kMathWarps, ++next) {
        if (kHeldBlocks < kBlocks && block % kHeldBlocks == 0) {
          Pipe::sync_math();
          hold_inputs(task, block * kBlockK);
        }
        Pipe::await_stage(stages[next]);
        if (block + me.warp < kBlocks) {
          multiply(mpk_shared_memory + stages.offset(next) + me.warp * kBlockBytes,
                   inputs() + (block % kHeldBlocks + me.warp) * kBlockK, me.lane, sums);
        }
        Pipe::done_reading();
        Pipe::arrive(Pipe::control().emptied, stages[next]);
      }
      if (first > 0) Pipe::sync_math();  // The partial sums before these have been read.
      epilogue.compute(total(sums, part, me));
      epilogue.template store<V.target>();
    }
  }

 private:
  static MPK_DEVICE float* inputs() { return Pipe::scratch() + kInputsOffset; }

  static MPK_DEVICE Stages<C.ring_bytes, kStageBytes> take_stages(Pipe& pipe, const Tile& tile) {
    return pipe.template take_stages<kStageBytes>(ceil_div(tile.columns, kLines) * kStages);
  }

  template <int Blocks>
  static MPK_DEVICE void fill(Loader<C>& loader, const char*& block, u32 pitch, u32 bytes) {
    const Stage stage = loader.template fill<Blocks, kBlockBytes>(
        kStageBytes, bytes, [&](int piece) { return block + u64{pitch} * piece; });
    Pipe::publish(stage);  // No stager adds to it.
    block += u64{pitch} * Blocks;
  }

  /// Runs the prologue for the columns from `first` on.
  static MPK_DEVICE void hold_inputs(const Descriptor& task, int first) {
    // Otherwise its addresses are computed ahead of the loops around it, and held in registers.
    const Thread me = Thread::current();
    const Tile tile{task.tile.row, task.tile.rows, first, lesser(kHeldK, kDepth - first)};
    Prologue::run(task, tile, me, [&](const Prologue& own) MPK_INLINED {
      own.for_each_run([&](u32 row, u32 column, const float* results, int /*first*/) MPK_INLINED {
        float* to = static_cast<float*>(
            __builtin_assume_aligned(inputs() + (row - tile.row) * kHeldK + (column - first),
                                     lesser(4 * V.prologue.vector, 16)));
#pragma unroll
        for (int i = 0; i < V.prologue.vector; ++i) to[i] = results[i];
      });
    });
    // The weights past the end are zeros, but what they meet must be finite.
    if constexpr (kDepth % kBlockK != 0) {
      const int end = me.warp < kRows ? round_up(tile.columns, kBlockK) : 0;
      for (int k = tile.columns + me.lane; k < end; k += 32) inputs()[me.warp * kHeldK + k] = 0;
    }
    Pipe::sync_math();
  }

  static MPK_DEVICE void multiply(const char* weights, const float* block, int lane, Sums& sums) {
    constexpr int kCount = 16 / size_of(kType);  // Values in a chunk of a line.
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int chunk = lane / 8 + 4 * half;
      Eight own[kLines / 8];
#pragma unroll
      for (int i = 0; i < kLines / 8; ++i) {
        own[i] = widened(*reinterpret_cast<const ptx::Bits128*>(
            weights + i * 8 * linear::kLineBytes + linear::chunk_offset(lane % 8, chunk)));
      }
#pragma unroll
      for (int k = 0; k < kCount; k += 4) {
#pragma unroll
        for (int row = 0; row < kRows; ++row) {
          const ptx::Bits128 x =
              *reinterpret_cast<const ptx::Bits128*>(block + row * kHeldK + chunk * kCount + k);
#pragma unroll
          for (int i = 0; i < kLines / 8 * 4; ++i) {
            sums[i / 4][row] =
                fmaf(own[i / 4].at[k + i % 4], __uint_as_float(x.word[i % 4]), sums[i / 4][row]);
          }
        }
      }
    }
  }

  /// Four values of f32, or eight of 16 bits.
  static MPK_DEVICE Eight widened(const ptx::Bits128 bits) {
    if constexpr (kType == DType::f32) {
      Eight values{};
#pragma unroll
      for (int i = 0; i < 4; ++i) values.at[i] = __uint_as_float(bits.word[i]);
      return values;
    } else {
      return Eight::unpack<kType>(bits);
    }
  }

  /// Adds up the lanes and the warps, in a fixed order. Returns the product for this thread's place
  /// in the epilogue: its warp's row and its lane's column, or else a place inside the tile.
  static MPK_DEVICE float total(const Sums& sums, const Tile& part, Thread me) {
    float* partials = Pipe::scratch() + formula::kScratchFloats;
#pragma unroll
    for (int i = 0; i < kLines / 8 * kRows; ++i) {
      const float sum = sum_lanes<24>(sums[i / kRows][i % kRows]);
      if (me.lane < 8)
        partials[(me.warp * kRows + i % kRows) * kLines + i / kRows * 8 + me.lane] = sum;
    }
    Pipe::sync_math();
    partials += lesser(me.warp, part.rows - 1) * kLines + (me.lane < part.columns ? me.lane : 0);
    float sum = 0;
#pragma unroll
    for (int w = 0; w < lesser(kBlocks, kMathWarps); ++w) sum += partials[w * kRows * kLines];
    return sum;
  }
};

}  // namespace mpk::dense
