#include <bit>

#include "tasks/formats/numbers.h"
#include "tasks/gemm/outer/params.h"
#include "tasks/task_type.h"

namespace mpk::outer {
namespace {

using matmul::kInput, matmul::kWeight, matmul::kResidual, matmul::kOutput, matmul::kSliceStride;

bool accepts(const Variant& v, const Tile& tile, std::span<const int> scalars) {
  const matmul::Variant& p = v.product;
  return is_half(p.input) && p.weight == p.input && is_float_or_absent(p.residual) &&
         is_float(p.output) && p.has_tile() && p.rows >= kBlockK && p.columns >= kBlockK &&
         !p.squares && v.matrix_rows > 0 && v.length > 0 && tile.slice < v.slices &&
         v.slices <= 64 && tile.rows <= p.rows && tile.columns <= p.columns &&
         (p.unaligned || (tile.rows | tile.columns) % 8 == 0) && scalars[matmul::kHeads] == 1 &&
         scalars[matmul::kWidth] > tile.column && scalars[matmul::kGap] == 0;
}

Footprint footprint(const Variant& v) {
  return {.stage_bytes = v.product.stage_bytes(), .shape = WorkerShape::narrow};
}

std::vector<Access> accesses(const Variant& v, const Tile& tile, std::span<const int> scalars) {
  const matmul::Variant& p = v.product;
  const i64 row = tile.row % v.matrix_rows;
  const i64 end = i64{tile.column} + tile.columns;
  const i64 shift = i64{tile.slice} * scalars[kSliceStride];
  std::vector<Access> all{
      tile_access(kInput, false, p.input, {0, v.length}, row, row + tile.rows, !p.unaligned),
      tile_access(kWeight, false, p.input, {0, v.length}, tile.column, end, !p.unaligned),
      {kLengths, false, 0, tile.row / v.matrix_rows + 1, 0, 4, 4},
      tile_access(kOutput, true, p.output, tile, shift + tile.column, shift + end, false)};
  if (p.residual != kAbsent)
    all.push_back(tile_access(kResidual, false, p.residual, tile, tile.column, end, false));
  return all;
}

void run(const Variant& v, const Descriptor& task) {
  const matmul::Variant& p = v.product;
  int start = 0;
  int count = 0;
  for (int g = 0; g <= task.tile.row / v.matrix_rows; ++g) {
    start += count;
    count = checked_index(get_integer(task.operands[kLengths].row(g)), v.length - start + 1);
  }
  const Tile tile = v.cut(task.tile, start, count);
  std::vector<float> sums(static_cast<size_t>(tile.rows) * tile.columns);
  std::vector<float> left(tile.rows);
  std::vector<float> right(tile.columns);
  for (int k = tile.k; k < tile.k + tile.depth; ++k) {
    get_elements(p.input, task.operands[kInput].row(k), tile.row % v.matrix_rows, left);
    get_elements(p.input, task.operands[kWeight].row(k), tile.column, right);
    for (float* sum = sums.data(); const float a : left) {
      for (const float b : right) *sum++ += a * b;
    }
  }
  const i64 shift = i64{tile.slice} * task.scalars[kSliceStride];
  for (int i = 0; i < std::ssize(sums); ++i) {
    const int row = tile.row + i / tile.columns;
    const int column = tile.column + i % tile.columns;
    const float residual = p.residual == kAbsent
                               ? 0
                               : get_element(p.residual, task.operands[kResidual].row(row), column);
    set_element(p.output, task.operands[kOutput].row(row), shift + column,
                sums[i] * std::bit_cast<float>(task.scalars[kScale]) + residual);
  }
}

}  // namespace

extern const TaskType kTaskType = task_type_of<Variant, accepts, footprint, accesses, run>(
    "outer", "gemm/outer", "a group's length of");

}  // namespace mpk::outer
