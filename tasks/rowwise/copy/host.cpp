#include <cstring>

#include "tasks/formats/numbers.h"
#include "tasks/rowwise/copy/params.h"
#include "tasks/task_type.h"

namespace mpk::copy {
namespace {

bool accepts(const Variant& v, const Tile& tile, std::span<const int> /*scalars*/) {
  return (v.piece_bytes == 2 || v.piece_bytes == 4 || v.piece_bytes == 16) &&
         i64{tile.rows} * tile.columns <= 1 << 30;
}

std::vector<Access> accesses(const Variant& v, const Tile& tile, std::span<const int> scalars) {
  const i64 begin = i64{tile.column} * v.piece_bytes;
  const i64 end = begin + i64{tile.columns} * v.piece_bytes;
  const i64 end_row = i64{tile.row} + tile.rows;
  const Access output{kOutput, true, tile.row, end_row, begin, end, v.piece_bytes};
  if (!v.gathers) return {{kInput, false, tile.row, end_row, begin, end, v.piece_bytes}, output};
  return {integers_access(kRows, tile.row, end_row),
          {kInput, false, 0, scalars[kInputRows], begin, end, v.piece_bytes, true},
          output};
}

void run(const Variant& v, const Descriptor& task) {
  const Tile& tile = task.tile;
  const i64 offset = i64{tile.column} * v.piece_bytes;
  for (int row = tile.row; row < tile.row + tile.rows; ++row) {
    const int source = v.gathers ? checked_index(get_integer(task.operands[kRows].row(row)),
                                                 task.scalars[kInputRows])
                                 : row;
    std::memcpy(task.operands[kOutput].row(row) + offset,
                task.operands[kInput].row(source) + offset, i64{tile.columns} * v.piece_bytes);
  }
}

}  // namespace

extern const TaskType kTaskType =
    task_type_of<Variant, accepts, kNoFootprint, accesses, run>("copy", "rowwise/copy", "row");

}  // namespace mpk::copy
