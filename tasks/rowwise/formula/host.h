// The host's side of a program, for every task type that holds one.
#pragma once

#include "tasks/formats/numbers.h"
#include "tasks/rowwise/formula/rows.h"
#include "tasks/task_type.h"

namespace mpk::formula {

/// Whether a walk is sound for the rows before `end_row`, with this many columns.
bool accepts(const Walk& walk, i64 end_row, int columns);
/// Whether a program is sound for this tile. Only an epilogue has kGiven.
bool accepts(const Program& program, const Tile& tile, bool is_epilogue = false);
bool accepts(const Target& target, const Program& program, const Tile& tile);

/// A rectangle around all that a walk leads to from a tile, `vector` columns at a time.
Access read_of(const Walk& walk, const Tile& tile, int vector);
void add_reads(const Program& program, const Tile& tile, std::vector<Access>& accesses);
void add_writes(const Target& target, const Program& program, const Tile& tile,
                std::vector<Access>& accesses);

struct TaskOperands {
  const Descriptor& task;

  [[nodiscard]] float load(const Walk& walk, Place place) const {
    const char* row = task.operands[walk.operand].row(place.row);
    return walk.type == DType::i32 ? static_cast<float>(get_integer(row + i64{place.column} * 4))
                                   : get_element(walk.type, row, place.column);
  }
  [[noreturn]] static float bad_index(int index) { throw BadIndex{index}; }
};

using TaskRows = Rows<float, TaskOperands>;

/// Evaluates the task's tile and stores it. `given` has the tile's values of kGiven, row by row.
void run_tile(const Target& target, const Program& program, const Descriptor& task,
              std::span<const float> given = {});

}  // namespace mpk::formula
