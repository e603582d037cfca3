#pragma once

#include "tasks/gemm/matmul/stager.cuh"
#include "tasks/gemm/matmul/sums.cuh"
#include "tasks/gemm/outer/params.h"
#include "tasks/pipeline/loader.cuh"

namespace mpk::outer {

template <Config C, Variant V>
struct Task {
  using Pipe = Pipeline<C>;
  static constexpr matmul::Variant kProduct = V.product;
  static constexpr u32 kStageBytes = kProduct.stage_bytes();

  static MPK_DEVICE void expand(Loader<C>& loader, Descriptor& task) {
    const int group = task.tile.row / V.matrix_rows;
    int start = 0;
    for (int g = lane_index(); g < group; g += 32) {
      start = lesser(
          V.length, start + lesser(V.length, greater(0, load_integer(task.operands[kLengths], g))));
    }
    start = lesser(V.length, __reduce_add_sync(kAllLanes, start));
    const int count = Pipe::checked_index(task, load_integer(task.operands[kLengths], group),
                                          V.length - start + 1);
    const Tile tile = constant<V>().cut(task.tile, start, count);
    __syncwarp();
    if (lane_index() == 0) task.tile = tile;
    loader.post();
    for (int k = 0; k < tile.depth; k += kBlockK) loader.grant(kStageBytes);
  }

  static MPK_DEVICE void stage(Pipe& pipe, const Descriptor& task, Thread me) {
    const Tile tile = task.tile;
    const int count = ceil_div(tile.depth, kBlockK);
    const auto stages = pipe.template take_stages<kStageBytes>(count);
    const int first = matmul::first_turn(stages[0], me);
#pragma unroll 1
    for (int i = first; i < count; i += kStagerWarps) {
      const Stage stage = stages[i];
      Pipe::wait(Pipe::control().granted, stage);
      pipe.await_inputs();
      copy<kProduct.rows>(stage.address, task.operands[matmul::kInput], tile.k + i * kBlockK,
                          tile.depth - i * kBlockK, tile.row % V.matrix_rows, tile.rows, me.lane);
      copy<kProduct.columns>(stage.address + kProduct.rows * linear::kLineBytes,
                             task.operands[matmul::kWeight], tile.k + i * kBlockK,
                             tile.depth - i * kBlockK, tile.column, tile.columns, me.lane);
      if constexpr (!kProduct.unaligned) ptx::wait_for_copies();
      Pipe::publish(stage);
    }
  }

  static MPK_DEVICE void compute(Pipe& pipe, const Descriptor& task, Thread me) {
    matmul::Sums<kProduct, true> sums(me);
    sums.add_stages(pipe, ceil_div(task.tile.depth, kBlockK));
    sums.scale(__int_as_float(task.scalars[kScale]));
    sums.store(task);
  }

 private:
  /// Fills 64 lines of `Width` values, with zeros past `rows` and `columns`.
  template <int Width>
  static MPK_DEVICE void copy(u32 to, const Operand& from, int row, int rows, int column,
                              int columns, int lane) {
    matmul::copy_lines<kBlockK, 2 * Width, kProduct.unaligned>(
        to, kBlockK, from.row(row) + 2 * column, from.pitch, rows, 2 * columns, lane);
  }
};

}  // namespace mpk::outer
