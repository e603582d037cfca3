#include <cstring>

#include "tasks/formats/numbers.h"
#include "tasks/rowwise/delay/params.h"
#include "tasks/task_type.h"

namespace mpk::delay {
namespace {

using attention::kPageTokens;

bool accepts(const Variant& v, const Tile& tile, std::span<const int> scalars) {
  constexpr i64 kMost = 1 << 23;
  return (v.piece_bytes == 2 || v.piece_bytes == 4 || v.piece_bytes == 16) &&
         i64{tile.rows} * tile.columns <= 1 << 30 && within(scalars[kSequenceRows], kMost) &&
         within(scalars[kSequences], kMost) && within(scalars[kTablePages], kMost / kPageTokens) &&
         within(scalars[kPoolPages], kMost / kPageTokens);
}

std::vector<Access> accesses(const Variant& v, const Tile& tile, std::span<const int> scalars) {
  const i64 begin = i64{tile.column} * v.piece_bytes;
  const i64 end = begin + i64{tile.columns} * v.piece_bytes;
  const i64 end_row = i64{tile.row} + tile.rows;
  const auto [first, last] =
      sequences_of(tile, v.ragged_rows, scalars[kSequenceRows], scalars[kSequences]);
  std::vector<Access> all{
      {kInput, false, greater(tile.row - 1, 0), end_row, begin, end, v.piece_bytes},
      {kOutput, true, tile.row, end_row, begin, end, v.piece_bytes},
      {kCache, true, 0, i64{scalars[kPoolPages]} * kPageTokens, begin, end, v.piece_bytes, true},
      integers_access(kPositions, first, last),
      integers_access(kPages, first * scalars[kTablePages], last * scalars[kTablePages])};
  if (v.ragged_rows) all.push_back(integers_access(kRowStarts, first, last));
  return all;
}

void run(const Variant& v, const Descriptor& task) {
  const Tile& tile = task.tile;
  const i64 offset = i64{tile.column} * v.piece_bytes;
  const i64 bytes = i64{tile.columns} * v.piece_bytes;
  const auto load = [&](int operand, int row) {
    return get_integer(task.operands[operand].row(row));
  };
  for (int row = tile.row; row < tile.row + tile.rows; ++row) {
    const Places places = places_of(v, task, row, load, checked_index);
    std::memcpy(task.operands[kOutput].row(row) + offset, places.before + offset, bytes);
    if (places.own != nullptr)
      std::memcpy(places.own + offset, task.operands[kInput].row(row) + offset, bytes);
  }
}

}  // namespace

extern const TaskType kTaskType = task_type_of<Variant, accepts, kNoFootprint, accesses, run>(
    "delay", "rowwise/delay", "position or page");

}  // namespace mpk::delay
