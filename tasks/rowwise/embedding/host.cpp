#include "tasks/formats/numbers.h"
#include "tasks/gemm/linear/layout.h"
#include "tasks/rowwise/embedding/params.h"
#include "tasks/task_type.h"

namespace mpk::embedding {
namespace {

bool accepts(const Variant& v, const Tile& tile, std::span<const int> /*scalars*/) {
  return is_half(v.table) && v.format().is_valid() && is_float(v.output) && tile.column % 8 == 0 &&
         (v.unaligned || tile.columns % 8 == 0) && i64{tile.rows} * tile.columns <= 1 << 30;
}

std::vector<Access> accesses(const Variant& v, const Tile& tile, std::span<const int> scalars) {
  const i64 end = i64{tile.column} + tile.columns;
  const linear::Format format = v.format();
  std::vector<Access> all{
      tile_access(kIds, false, DType::i32, tile, 0, 1, false),
      {kTable, false, tile.column / format.block_k(), ceil_div(end, format.block_k()), 0,
       round_up(i64{scalars[kTableRows]}, linear::kRowGroup) * format.line_bytes(), 16, true},
      tile_access(kOutput, true, v.output, tile, tile.column, end, !v.unaligned)};
  if (v.exact_output)
    all.push_back(
        tile_access(kExactOutput, true, DType::f32, tile, tile.column, end, !v.unaligned));
  return all;
}

float value_at(const Variant& v, const Operand& table, int id, int column) {
  if (v.lossless_block == 0)
    return get_element(v.table, linear::packed_chunk(table, id, column / 8), column % 8);
  float values[8];
  linear::lossless::restore_eight(v.format(), table.row(column / v.lossless_block), id,
                                  column % v.lossless_block / 8 * 8, values);
  return values[column % 8];
}

void run(const Variant& v, const Descriptor& task) {
  const Tile& tile = task.tile;
  for (int r = tile.row; r < tile.row + tile.rows; ++r) {
    const int id = checked_index(get_integer(task.operands[kIds].row(r)), task.scalars[kTableRows]);
    for (int c = tile.column; c < tile.column + tile.columns; ++c) {
      const float value = value_at(v, task.operands[kTable], id, c);
      set_element(v.output, task.operands[kOutput].row(r), c, value);
      if (v.exact_output) set_element(DType::f32, task.operands[kExactOutput].row(r), c, value);
    }
  }
}

}  // namespace

extern const TaskType kTaskType = task_type_of<Variant, accepts, kNoFootprint, accesses, run>(
    "embedding", "rowwise/embedding", "token id");

}  // namespace mpk::embedding
