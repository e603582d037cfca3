#include <algorithm>

#include "tasks/common/dot.h"
#include "tasks/formats/numbers.h"
#include "tasks/gemm/matmul/params.h"
#include "tasks/task_type.h"

namespace mpk::matmul {
namespace {

bool accepts(const Variant& v, const Tile& tile, std::span<const int> scalars) {
  const auto is_size = [](int size) { return size >= 0 && size <= 1 << 24; };
  const int heads = scalars[kHeads];
  const int width = scalars[kWidth];
  return is_half(v.input) && (v.weight == v.input || v.weight == DType::f32) &&
         is_float_or_absent(v.residual) && is_float(v.output) && v.has_tile() &&
         std::ranges::all_of(scalars, is_size) && heads > 0 && width > 0 && scalars[kDepth] > 0 &&
         (v.unaligned || scalars[kDepth] % 8 == 0) && (heads == 1 || !v.squares) &&
         tile.rows % heads == 0 && tile.rows / heads <= v.rows && tile.column / width < heads &&
         tile.columns <= lesser(v.columns, width - tile.column % width) && tile.depth > 0;
}

std::vector<Access> accesses(const Variant& v, const Tile& tile, std::span<const int> scalars) {
  const int blocks = ceil_div(scalars[kDepth], kBlockK);
  const auto read = [&](int operand, DType type, i64 row, i64 rows, i64 term_rows) {
    return Access{operand,
                  false,
                  tile.k / blocks * term_rows + row,
                  (tile.k + tile.depth - 1) / blocks * term_rows + row + rows,
                  0,
                  bytes_of(type, scalars[kDepth]),
                  v.unaligned ? size_of(type) : 16};
  };
  const int first = tile.column % scalars[kWidth];
  const i64 begin = output_column(scalars.data(), first);
  const i64 end = output_column(scalars.data(), first + tile.columns);
  const i64 slice = i64{tile.slice} * scalars[kSliceStride];
  std::vector<Access> all{
      read(kInput, v.input, tile.row, tile.rows, scalars[kTermRows]),
      read(kWeight, v.weight, tile.column, tile.columns, scalars[kWidth]),
      tile_access(kOutput, true, v.output, tile, slice + begin, slice + end, false)};
  all[1].early = v.early_weight != 0;
  all.back().sparse = scalars[kHeads] > 1;  // Each head's task takes its own rows.
  if (v.residual != kAbsent)
    all.push_back(tile_access(kResidual, false, v.residual, tile, begin, end, false));
  if (v.squares && first == 0) {
    all.push_back(tile_access(kSquares, true, DType::f32, tile, tile.slice, tile.slice + 1, false));
  }
  return all;
}

Footprint footprint(const Variant& v) {
  return {.stage_bytes = v.stage_bytes(), .shape = WorkerShape::narrow};
}

/// Keeps ten bits of the mantissa. Ties go away from zero.
float to_tf32(float value) {
  return std::isnan(value) ? value : float_of((word_of(value) + 0x1000) & ~0x1fffU);
}

/// A row's values in the tile's blocks, which are padded with zeros.
std::vector<float> gather(const Descriptor& task, int operand, DType type, int row, int term_rows) {
  const int depth = task.scalars[kDepth];
  const int blocks = ceil_div(depth, kBlockK);
  std::vector<float> values(static_cast<size_t>(task.tile.depth) * kBlockK);
  for (i64 i = 0; i < task.tile.depth; ++i) {
    const auto block = static_cast<int>(task.tile.k + i);
    const int k = block % blocks * kBlockK;
    get_elements(type, task.operands[operand].row(block / blocks * term_rows + row), k,
                 std::span(values).subspan(i * kBlockK, lesser(kBlockK, depth - k)));
  }
  if (type == DType::f32) std::ranges::transform(values, values.begin(), to_tf32);
  return values;
}

void run(const Variant& v, const Descriptor& task) {
  const Tile& tile = task.tile;
  const int width = task.scalars[kWidth];
  const int first = tile.column % width;
  const int begin = output_column(task.scalars, first);
  std::vector<std::vector<float>> weights(tile.columns);
  for (int c = 0; c < tile.columns; ++c)
    weights[c] = gather(task, kWeight, v.weight, tile.column + c, width);
  for (int row = tile.row + tile.column / width; row < tile.row + tile.rows;
       row += task.scalars[kHeads]) {
    const std::vector<float> input = gather(task, kInput, v.input, row, task.scalars[kTermRows]);
    std::vector<float> sums(output_column(task.scalars, first + tile.columns) - begin);
    if (v.residual != kAbsent)
      get_elements(v.residual, task.operands[kResidual].row(row), begin, sums);
    for (int c = 0; c < tile.columns; ++c) {
      sums[output_column(task.scalars, first + c) - begin] += dot(input, weights[c].data());
    }
    set_elements(v.output, task.operands[kOutput].row(row),
                 i64{tile.slice} * task.scalars[kSliceStride] + begin, sums);
    if (v.squares && first == 0) {
      set_element(DType::f32, task.operands[kSquares].row(row), tile.slice,
                  dot(input, input.data()));
    }
  }
}

}  // namespace

extern const TaskType kTaskType =
    task_type_of<Variant, accepts, footprint, accesses, run>("matmul", "gemm/matmul");

}  // namespace mpk::matmul
