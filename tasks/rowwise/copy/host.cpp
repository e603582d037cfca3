#include <cstring>

#include "tasks/formats/numbers.h"
#include "tasks/rowwise/copy/params.h"
#include "tasks/task_type.h"

namespace mpk::copy {
namespace {

bool accepts(const Variant& v, const Tile& tile, std::span<const int> scalars) {
  constexpr i64 kMost = 1 << 30;
  return (v.piece_bytes == 2 || v.piece_bytes == 4 || v.piece_bytes == 16) && v.form >= kWhole &&
         v.form <= kJoined && scalars[kInputPieces] >= 0 && i64{tile.rows} * tile.columns <= kMost;
}

std::vector<Access> accesses(const Variant& v, const Tile& tile, std::span<const int> scalars) {
  const i64 begin = i64{tile.column} * v.piece_bytes;
  const i64 end = begin + i64{tile.columns} * v.piece_bytes;
  const i64 end_row = i64{tile.row} + tile.rows;
  std::vector<Access> all{{kOutput, true, tile.row, end_row, begin, end, v.piece_bytes}};
  if (v.form == kListed) {
    all.push_back(integers_access(kRows, tile.row, end_row));
    all.push_back({kInput, false, 0, scalars[kInputRows], begin, end, v.piece_bytes, true});
  } else {
    const i64 split = v.form == kJoined ? i64{scalars[kInputPieces]} * v.piece_bytes : end;
    if (begin < split)
      all.push_back({kInput, false, tile.row, end_row, begin, lesser(end, split), v.piece_bytes});
    if (end > split)
      all.push_back({kOther, false, tile.row, end_row, greater(begin, split) - split, end - split,
                     v.piece_bytes});
  }
  return all;
}

void run(const Variant& v, const Descriptor& task) {
  const Tile& tile = task.tile;
  const i64 begin = i64{tile.column} * v.piece_bytes;
  const i64 end = begin + i64{tile.columns} * v.piece_bytes;
  const i64 split = v.form == kJoined ? i64{task.scalars[kInputPieces]} * v.piece_bytes : end;
  for (int row = tile.row; row < tile.row + tile.rows; ++row) {
    int source = row;
    if (v.form == kListed)
      source = checked_index(get_integer(task.operands[kRows].row(row)), task.scalars[kInputRows]);
    char* to = task.operands[kOutput].row(row);
    if (begin < split)
      std::memcpy(to + begin, task.operands[kInput].row(source) + begin,
                  lesser(end, split) - begin);
    if (const i64 first = greater(begin, split); first < end)
      std::memcpy(to + first, task.operands[kOther].row(row) + (first - split), end - first);
  }
}

}  // namespace

extern const TaskType kTaskType =
    task_type_of<Variant, accepts, kNoFootprint, accesses, run>("copy", "rowwise/copy", "row");

}  // namespace mpk::copy
