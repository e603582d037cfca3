// A stager warp fills a whole stage with both operands.
#pragma once

#include "tasks/gemm/matmul/params.h"
#include "tasks/pipeline/pipeline.cuh"
#include "tasks/ptx/copy.cuh"

namespace mpk::matmul {

/// The first of a task's stages that this stager warp fills. The turns go on from task to task, so
/// that short tasks keep all the stagers busy too.
MPK_DEVICE int first_turn(const Stage& first, Thread me) {
  return (me.warp + kStagerWarps - first.number % kStagerWarps) % kStagerWarps;
}

/// A warp writes the first `lines` of a block of `Lines` lines of `Bytes` each. The source has
/// `rows` rows of `bytes` each, and zeros stand for the rest.
template <int Lines, int Bytes, bool Unaligned>
MPK_DEVICE void copy_lines(u32 to, int lines, const char* from, u64 pitch, int rows, int bytes,
                           int lane) {
  constexpr int kChunks = Bytes / 16;
  const int chunk = lane % kChunks;
  from += chunk * 16;
#pragma unroll 2
  for (int line = lane / kChunks; line < lines; line += 32 / kChunks) {
    const u32 target = to + linear::block_offset(Lines, line, chunk);
    const char* source = from + line * pitch;
    const int left = line < rows ? bytes - chunk * 16 : 0;
    if (!Unaligned && left > 0) {
      ptx::async_copy16(target, source);
    } else {
      ptx::store_shared128(target, ptx::load_some(source, Unaligned ? left / 2 : 0));
    }
  }
}

template <Config C, Variant V>
struct Stager {
  using Pipe = Pipeline<C>;

  static MPK_DEVICE void fill(const Pipe& pipe, const Descriptor& task, const Stage& stage,
                              int block, int lane) {
    const Tile& tile = task.tile;
    const int heads = task.scalars[kHeads];
    const int blocks = ceil_div(task.scalars[kDepth], kBlockK);
    const int term = block / blocks;
    const int k = block % blocks * kBlockK;
    const int depth = task.scalars[kDepth] - k;
    Pipe::wait(Pipe::control().granted, stage);
    if constexpr (!V.early_weight) pipe.await_inputs();
    const Operand& weight = task.operands[kWeight];
    copy<V.weight, V.columns>(
        stage.address + V.rows * kLineBytes,
        weight.row(term * task.scalars[kWidth] + tile.column) + k * size_of(V.weight), weight.pitch,
        tile.columns, depth, lane);
    if constexpr (V.early_weight) pipe.await_inputs();
    const Operand& input = task.operands[kInput];
    const int row = term * task.scalars[kTermRows] + tile.row + tile.column / task.scalars[kWidth];
    copy<V.input, V.rows>(stage.address, input.row(row) + k * size_of(V.input),
                          u64{input.pitch} * heads, tile.rows / heads, depth, lane);
    if constexpr (!V.unaligned) ptx::wait_for_copies();
    Pipe::publish(stage);
  }

 private:
  /// Lines past `lines` keep any bits: their sums are not stored.
  template <DType T, int Lines>
  static MPK_DEVICE void copy(u32 to, const char* from, u64 pitch, int lines, int depth, int lane) {
    copy_lines<Lines, kBlockK * size_of(T), V.unaligned>(to, lines, from, pitch, lines,
                                                         depth * size_of(T), lane);
  }
};

}  // namespace mpk::matmul
