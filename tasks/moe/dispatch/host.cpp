#include <map>

#include "tasks/formats/numbers.h"
#include "tasks/moe/dispatch/params.h"
#include "tasks/moe/route/host.h"
#include "tasks/task_type.h"

namespace mpk::dispatch {
namespace {

bool accepts(const Variant& v, const Tile& tile, std::span<const int> /*scalars*/) {
  const route::Choice& c = v.choice;
  return v.groups > 0 && v.groups <= kMaxGroups && tile.row == 0 && tile.rows == v.rows &&
         (c.logits == kAbsent || (c.is_valid() && c.experts == v.groups && v.rows % c.top_k == 0 &&
                                  v.rows / c.top_k <= kMaxRoutedTokens));
}

Footprint footprint(const Variant& v) { return {.scratch_bytes = 4 * (v.groups + 3)}; }

std::vector<Access> accesses(const Variant& v, const Tile& tile, std::span<const int> /*scalars*/) {
  const route::Choice& c = v.choice;
  return {c.logits == kAbsent
              ? tile_access(kLabels, false, DType::i32, tile, 0, 1, false)
              : tile_access(kLabels, false, c.logits, {0, v.rows / c.top_k}, 0, c.experts, false),
          {kSchedule, true, 0, 1, 0, schedule_bytes(v.groups, v.rows), 16},
          {kTally, true, 0, 1, 0, 4, 4}};
}

void run(const Variant& v, const Descriptor& task) {
  std::map<int, std::vector<int>> members;
  std::vector<float> logits(v.choice.logits == kAbsent ? 0 : v.groups);
  for (int row = 0; row < task.tile.rows;) {
    if (logits.empty()) {
      const int label = get_integer(task.operands[kLabels].row(row));
      members[label == kPadding ? label : checked_index(label, v.groups)].push_back(row++);
      continue;
    }
    get_elements(v.choice.logits, task.operands[kLabels].row(row / v.choice.top_k), 0, logits);
    for (const int id : route::top_k<float>(logits, v.choice.top_k)) members[id].push_back(row++);
  }
  char* schedule = task.operands[kSchedule].row(0);
  char* list = schedule + list_offset(v.groups, v.rows);
  std::fill(schedule, list, 0);
  for (int listed = 0; const auto& [group, rows] : members) {
    const Segment segment{group, listed, static_cast<int>(rows.size())};
    std::memcpy(schedule, &segment, sizeof segment);
    schedule += sizeof segment;
    for (const int row : rows) set_integer(list + 4 * listed++, row);
  }
  set_integer(task.operands[kTally].row(0), static_cast<int>(members.size()));
}

}  // namespace

extern const TaskType kTaskType =
    task_type_of<Variant, accepts, footprint, accesses, run>("dispatch", "moe/dispatch", "label");

}  // namespace mpk::dispatch
