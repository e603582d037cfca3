#include "tasks/formats/numbers.h"
#include "tasks/moe/combine/params.h"
#include "tasks/task_type.h"

namespace mpk::combine {
namespace {

bool accepts(const Variant& v, const Tile& tile, std::span<const int> scalars) {
  return is_float(v.input) && is_float_or_absent(v.weights) && is_float_or_absent(v.residual) &&
         is_float(v.output) && v.terms > 0 && v.slices > 0 && v.slices <= 64 && v.group_rows >= 0 &&
         scalars[kSliceStride] >= 0 &&
         (v.unaligned || (tile.columns % 8 == 0 && scalars[kSliceStride] % 8 == 0)) &&
         i64{tile.rows} * tile.columns <= 1 << 30 &&
         (!v.polls ||
          (!v.unaligned && v.group_rows == 0 && i64{tile.row} + tile.rows <= kMostPolledRows));
}

std::vector<Access> accesses(const Variant& v, const Tile& tile, std::span<const int> scalars) {
  const i64 end = i64{tile.column} + tile.columns;
  std::vector<Access> all;
  for (i64 slice = 0; slice < v.slices; ++slice) {
    const i64 shift = slice * scalars[kSliceStride];
    Access& terms = all.emplace_back(
        tile_access(kInput, false, v.input, tile, shift + tile.column, shift + end, !v.unaligned));
    terms.row_begin *= v.terms;
    terms.row_end *= v.terms;
  }
  const auto add = [&](int operand, bool write, DType type) {
    if (type != kAbsent)
      all.push_back(tile_access(operand, write, type, tile, tile.column, end, !v.unaligned));
  };
  add(kResidual, false, v.residual);
  add(kOutput, true, v.output);
  if (v.exact_output) add(kExactOutput, true, DType::f32);
  if (v.weights != kAbsent)
    all.push_back(tile_access(kWeights, false, v.weights, tile, 0, v.terms, false));
  if (v.group_rows != 0) all.push_back(sequence_access(kCounts, tile, v.group_rows));
  for (Access& access : all) access.polled = v.polls;
  return all;
}

void run(const Variant& v, const Descriptor& task) {
  const Tile& tile = task.tile;
  for (int r = tile.row; r < tile.row + tile.rows; ++r) {
    if (v.group_rows != 0 &&
        r % v.group_rows >= get_integer(task.operands[kCounts].row(r / v.group_rows)))
      continue;
    const auto row = [&](int operand) { return task.operands[operand].row(r); };
    for (i64 column = tile.column; column < tile.column + tile.columns; ++column) {
      float sum = 0;
      for (int term = 0; term < v.terms; ++term) {
        const float weight = v.weights == kAbsent ? 1 : get_element(v.weights, row(kWeights), term);
        for (i64 slice = 0; slice < v.slices; ++slice) {
          sum += weight * get_element(v.input, task.operands[kInput].row(r * v.terms + term),
                                      column + slice * task.scalars[kSliceStride]);
        }
      }
      if (v.residual != kAbsent) sum += get_element(v.residual, row(kResidual), column);
      set_element(v.output, row(kOutput), column, sum);
      if (v.exact_output) set_element(DType::f32, row(kExactOutput), column, sum);
    }
  }
}

}  // namespace

extern const TaskType kTaskType =
    task_type_of<Variant, accepts, kNoFootprint, accesses, run>("combine", "moe/combine")
        .polling<Variant>();

}  // namespace mpk::combine
