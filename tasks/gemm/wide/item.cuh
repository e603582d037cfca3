// One wide tile, as each kind of warp runs it.
#pragma once

#include "tasks/gemm/wide/epilogue.cuh"
#include "tasks/gemm/wide/product.cuh"
#include "tasks/pipeline/loader.cuh"

namespace mpk::wide {

template <Config C, linear::Variant V>
struct Item {
  using Pipe = Pipeline<C>;
  using Layout = StageLayout<V>;
  static constexpr int kSections = V.format().sections();
  static constexpr u32 kWeightLineBytes = V.format().line_bytes();

  static MPK_DEVICE void load(Loader<C>& loader, const Descriptor& task) {
    const Operand weights = task.operands[linear::kWeights];
    const char* block = weights.row(0) + static_cast<u64>(task.tile.column) * kWeightLineBytes;
    const u32 rows = task.tile.rows;
    const u32 bytes = task.tile.columns * kWeightLineBytes;
#pragma unroll 1
    for (int left = task.tile.depth; left > 0; --left, block += weights.pitch) {
      loader.template fill<1, kWideLines * kWeightLineBytes>(Layout::bytes(rows, 0), bytes,
                                                             [&](int /*piece*/) { return block; });
#pragma unroll 1
      for (int section = 1; section < kSections; ++section) loader.grant(Layout::bytes(rows, 1));
    }
  }

  static MPK_DEVICE void stage(Pipe& pipe, const Descriptor& task, Thread me) {
    const int count = task.tile.depth * kSections;
    const u32 live = task.tile.rows;
    u32 rows[ceil_div(V.batch_tile, 32)];
#pragma unroll
    for (int i = 0; i < (V.gathers ? ceil_div(V.batch_tile, 32) : 0); ++i)
      rows[i] = linear::input_row<V>(task, 32 * i + me.lane);
    pipe.await_inputs();
    if constexpr (V.packed_input) ptx::fence_async_global();
#pragma unroll 1
    for (int i = 0; i < count; ++i) {
      Stage stage = pipe.next_stage(Layout::bytes(live, i % kSections));
      if (i % kWideStagerWarps != me.warp - kMathWarps) continue;
      stage.address += Layout::input_offset(i % kSections);
      if constexpr (V.packed_input) {
        copy_block(task, stage, i);
      } else {
        copy_rows(task, stage, i, rows, me.lane);
      }
    }
  }

  static MPK_DEVICE void compute(Pipe& pipe, const Descriptor& task, Thread me) {
    const Epilogue<C, V> epilogue(task, me);
    Sums<C, V> sums = {};
#pragma unroll
    for (auto& tile : sums) ptx::pin(tile);  // Or each loop would have its own zeros.
    const int depth = uniform(task.tile.depth);
    if (depth > 0)
      multiply<V.row_step()>(sums, pipe, uniform(task.tile.rows), depth, task.tile.columns, me);
    epilogue.run(sums);
  }

 private:
  /// Each number of rows has a loop of its own.
  template <int Rows>
  static MPK_DEVICE void multiply(Sums<C, V>& sums, Pipe& pipe, int rows, int depth, int lines,
                                  Thread me) {
    if constexpr (Rows < V.batch_tile) {
      if (rows > Rows) return multiply<Rows + V.row_step()>(sums, pipe, rows, depth, lines, me);
    }
    Product<C, V, lesser(Rows, V.batch_tile)>::run(sums, pipe, depth, lines, me);
  }

  static MPK_DEVICE void copy_block(const Descriptor& task, const Stage& stage, int block) {
    u64& staged = Pipe::control().staged[stage.slot()];
    const u32 bytes = task.tile.rows * linear::kLineBytes;
    const char* from = task.operands[linear::kInput].row(block) +
                       static_cast<u64>(task.tile.row) * linear::kLineBytes;
    Pipe::wait(Pipe::control().granted, stage);
    if (!ptx::elect_one()) return;
    ptx::arrive_expecting(staged, bytes);
    ptx::bulk_copy(stage.address, from, bytes, staged);
  }

  /// If they are gathered, lane l holds the input rows of the tile's rows l, l + 32 and so on.
  template <int Count>
  static MPK_DEVICE void copy_rows(const Descriptor& task, const Stage& stage, int block,
                                   const u32 (&rows)[Count], int lane) {
    const int column = block * linear::kBlockK + lane % 8 * 8;
    const bool exists = column < task.scalars[linear::kDepth];
    Operand input = task.operands[linear::kInput];
    input.address += exists ? 2 * column : 0;
    const int live = task.tile.rows;
    const char* next = input.row(task.tile.row + lane / 8);
    const int own_rows = exists ? live - lane / 8 : 0;
    Pipe::wait(Pipe::control().granted, stage);
#pragma unroll
    for (int first = 0; first < V.batch_tile; first += 4, next += u64{4} * input.pitch) {
      if (first % 32 == 0 && first >= live) break;
      const u32 to = stage.address + first / 8 * 8 * linear::kLineBytes +
                     linear::chunk_offset(first % 8 + lane / 8, lane % 8);
      if constexpr (V.gathers) {
        ptx::async_copy16(
            to, input.row(__shfl_sync(kAllLanes, rows[first / 32], first % 32 + lane / 8)), exists);
      } else {
        ptx::async_copy16(to, next, first < own_rows);
      }
    }
    ptx::hold_for_copies(Pipe::control().staged[stage.slot()]);
    Pipe::publish(stage);
  }
};

}  // namespace mpk::wide
