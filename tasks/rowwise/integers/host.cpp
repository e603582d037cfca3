#include "tasks/formats/numbers.h"
#include "tasks/rowwise/integers/params.h"
#include "tasks/task_type.h"

namespace mpk::integers {
namespace {

bool accepts(const Variant& v, const Tile& /*tile*/, std::span<const int> scalars) {
  return within(scalars[kInputRows], i64{scalars[kItemRows]} - (v.joins ? 1 : 0));
}

std::vector<Access> accesses(const Variant& v, const Tile& tile, std::span<const int> scalars) {
  const auto [first, end] = sequences_of(tile, false, scalars[kItemRows], 0);
  const i64 own = scalars[kInputRows];
  const i64 more = scalars[kItemRows] - own;
  std::vector<Access> all{tile_access(kOutput, true, DType::i32, tile, 0, 1, false),
                          integers_access(kInput, first * own, end * own)};
  if (v.joins) all.push_back(integers_access(kOther, first * more, end * more));
  return all;
}

void run(const Variant& v, const Descriptor& task) {
  const auto load = [&](int operand, int row) {
    return get_integer(task.operands[operand].row(row));
  };
  for (int row = task.tile.row; row < task.tile.row + task.tile.rows; ++row)
    set_integer(task.operands[kOutput].row(row), integer_at(v, task.scalars, row, load));
}

}  // namespace

extern const TaskType kTaskType =
    task_type_of<Variant, accepts, kNoFootprint, accesses, run>("integers", "rowwise/integers");

}  // namespace mpk::integers
