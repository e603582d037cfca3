#include "tasks/formats/numbers.h"
#include "tasks/sampling/advance/params.h"
#include "tasks/task_type.h"

namespace mpk::advance {
namespace {

bool accepts(const Variant& v, const Tile& tile, std::span<const int> /*scalars*/) {
  return within(v.stop_tokens, kMaxStopTokens) && tile.row == 0;
}

std::vector<Access> accesses(const Variant& v, const Tile& tile, std::span<const int> /*scalars*/) {
  return {integers_access(kChosen, 0, tile.rows),
          integers_access(kLastPositions, 0, tile.rows),
          integers_access(kStopTokens, 0, i64{tile.rows} * v.stop_tokens),
          {kTokens, true, 0, tile.rows, 0, 4, 4, true},
          {kPositions, true, 0, tile.rows, 0, 4, 4, true},
          {kOutput, true, 0, tile.rows, 0, 4, 4},
          {kGoesOn, true, 0, 1, 0, 4, 4}};
}

void run(const Variant& v, const Descriptor& task) {
  const auto load = [&](int operand, int row) {
    return get_integer(task.operands[operand].row(row));
  };
  const auto store = [&](int operand, int row, int value) {
    set_integer(task.operands[operand].row(row), value);
  };
  bool goes_on = false;
  for (int row = 0; row < task.tile.rows; ++row) goes_on |= advance_row(v, row, load, store);
  store(kGoesOn, 0, goes_on);
}

}  // namespace

extern const TaskType kTaskType =
    task_type_of<Variant, accepts, kNoFootprint, accesses, run>("advance", "sampling/advance");

}  // namespace mpk::advance
