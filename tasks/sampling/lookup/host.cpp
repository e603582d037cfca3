#include "tasks/formats/numbers.h"
#include "tasks/sampling/lookup/params.h"
#include "tasks/task_type.h"

namespace mpk::lookup {
namespace {

bool accepts(const Variant& v, const Tile& tile, std::span<const int> scalars) {
  return within(v.rows, kMaxRows) && tile.rows == v.rows && tile.row % v.rows == 0 &&
         within(scalars[kContext], (1 << kPlaceBits) - 1);
}

Footprint footprint(const Variant& /*v*/) { return {.scratch_bytes = 4 * kMathWarps}; }

std::vector<Access> accesses(const Variant& v, const Tile& tile, std::span<const int> scalars) {
  const i64 sequence = tile.row / v.rows;
  Access history =
      integers_access(kHistory, sequence * scalars[kContext], (sequence + 1) * scalars[kContext]);
  history.sparse = true;
  return {integers_access(kTokens, sequence, sequence + 1),
          integers_access(kPositions, sequence, sequence + 1), history,
          tile_access(kOutput, true, DType::i32, tile, 0, 1, false)};
}

void run(const Variant& v, const Descriptor& task) {
  const int sequence = task.tile.row / v.rows;
  const int context = task.scalars[kContext];
  const int position =
      checked_index(greater(get_integer(task.operands[kPositions].row(sequence)), 0), context);
  const auto token_at = [&](int place) {
    return get_integer(place == position ? task.operands[kTokens].row(sequence)
                                         : task.operands[kHistory].row(sequence * context + place));
  };
  const int rank = best_rank(position, token_at);
  for (int row = 0; row < v.rows; ++row)
    set_integer(task.operands[kOutput].row(task.tile.row + row),
                token_at(source_of(rank, position, row)));
}

}  // namespace

extern const TaskType kTaskType = task_type_of<Variant, accepts, footprint, accesses, run>(
    "lookup", "sampling/lookup", "position");

}  // namespace mpk::lookup
