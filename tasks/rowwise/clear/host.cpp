#include <cstring>

#include "tasks/rowwise/clear/params.h"
#include "tasks/task_type.h"

namespace mpk::clear {
namespace {

bool accepts(const Variant& /*v*/, const Tile& tile, std::span<const int> scalars) {
  return within(scalars[kMailboxes], kMaxOperands) && within(tile.rows, 1 << 20);
}

std::vector<Access> accesses(const Variant& /*v*/, const Tile& tile, std::span<const int> scalars) {
  std::vector<Access> all;
  all.reserve(scalars[kMailboxes]);
  for (int operand = 0; operand < scalars[kMailboxes]; ++operand) {
    all.push_back({.operand = operand,
                   .write = true,
                   .row_begin = tile.row,
                   .row_end = i64{tile.row} + tile.rows,
                   .byte_begin = i64{16} * tile.column,
                   .byte_end = 16 * (i64{tile.column} + tile.columns),
                   .alignment = 16,
                   .clears = true});
  }
  return all;
}

void run(const Variant& /*v*/, const Descriptor& task) {
  const Tile& tile = task.tile;
  for (const Operand& mailbox : std::span(task.operands, task.scalars[kMailboxes])) {
    for (int row = tile.row; row < tile.row + tile.rows; ++row)
      std::memset(mailbox.row(row) + i64{16} * tile.column, kEmpty, i64{16} * tile.columns);
  }
}

}  // namespace

extern const TaskType kTaskType =
    task_type_of<Variant, accepts, kNoFootprint, accesses, run>("clear", "rowwise/clear");

}  // namespace mpk::clear
