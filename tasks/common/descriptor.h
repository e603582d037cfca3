// A task as an executor sees it.
#pragma once

#include "tasks/common/base.h"

namespace mpk {

constexpr int kMaxOperands = 14;
constexpr int kMaxScalars = 8;
constexpr int kMaxAxes = 4;

/// How many items of each of the graph's axes a run computes. The first axis is the batch.
struct LiveItems {
  int of[kMaxAxes];
};

/// The part of an operation that one task computes. A task type defines the units of all but the
/// rows.
struct Tile {
  int row = 0, rows = 0;
  int column = 0, columns = 0;
  int k = 0, depth = 0;  ///< The range of a reduction.
  int slice = 0;         ///< Which partial result this is, when a reduction is split.
};

/// A two-dimensional buffer.
struct Operand {
  u64 address;
  u32 pitch;    ///< Bytes from one row to the next.
  u32 binding;  ///< Index of the caller's buffer that `address` is relative to; 0 for none.

  [[nodiscard]] MPK_HOST_DEVICE char* row(u32 index) const {
    return reinterpret_cast<char*>(address + u64{index} * pitch);
  }
};

constexpr int kNoEvent = -1;
constexpr int kEndOfList = -1;
constexpr int kEndOfStep = -2;  ///< Takes the place of the end of the list while a loop goes on.

struct alignas(16) Descriptor {
  int variant;        ///< kEndOfList after a worker's last task.
  int rows_per_item;  ///< Rows that one item of its axis takes; 0 when all rows are always live.
  int id;             ///< Index in the plan's table.
  int wait_event;
  int wait_count;
  int first_signal, signals;
  /// Its event needs nothing of its worker's previous task or of that task's operation, so it may
  /// start to read before that task has signalled.
  int overlaps;
  short axis;
  short goes_on;  ///< The loader has cut the task into parts, and this is not the last.
  Tile tile;
  int scalars[kMaxScalars];
  Operand operands[kMaxOperands];

  /// How many of the tile's rows belong to live items.
  [[nodiscard]] MPK_HOST_DEVICE int live_rows(const LiveItems& items) const {
    if (rows_per_item == 0) return tile.rows;
    return greater(0, lesser(tile.rows, items.of[axis] * rows_per_item - tile.row));
  }
};
static_assert(sizeof(Descriptor) == 320);

}  // namespace mpk
