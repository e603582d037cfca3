#include "tasks/formats/numbers.h"
#include "tasks/sampling/advance/params.h"
#include "tasks/task_type.h"

namespace mpk::advance {
namespace {

bool accepts(const Variant& v, const Tile& tile, std::span<const int> scalars) {
  return within(v.stop_tokens, kMaxStopTokens) && within(v.rows, kMaxRows) && tile.row == 0 &&
         tile.rows % v.rows == 0 && v.draft_rows >= 0 && v.draft_rows <= 2 * kMaxRows &&
         (!v.history || scalars[kContext] > 0);
}

std::vector<Access> accesses(const Variant& v, const Tile& tile, std::span<const int> scalars) {
  const i64 sequences = tile.rows / v.rows;
  const auto changes = [](int operand, i64 rows) {
    return Access{operand, true, 0, rows, 0, 4, 4, true};
  };
  std::vector<Access> all{integers_access(kChosen, 0, tile.rows),
                          integers_access(kLastPositions, 0, sequences),
                          integers_access(kStopTokens, 0, sequences * v.stop_tokens),
                          changes(kTokens, sequences),
                          changes(kPositions, sequences),
                          {kOutput, true, 0, tile.rows, 0, 4, 4},
                          {kGoesOn, true, 0, 1, 0, 4, 4}};
  if (v.draft_rows > 1)
    all.emplace_back(integers_access(kDrafts, 0, sequences * v.draft_rows)).sparse = true;
  if (v.counts_hits) all.push_back(integers_access(kLeastHits, 0, 1));
  if (v.history) all.push_back(changes(kHistory, sequences * scalars[kContext]));
  if (v.marks) {
    all.push_back(integers_access(kSlots, 0, sequences));
    all.push_back({kMarks, true, 0, i64{scalars[kSlotCount]} * choose::kMarkRows, 0,
                   i64{scalars[kVocabulary]} * 4, 4, true});
  }
  return all;
}

struct HostMemory {
  const Descriptor& task;

  [[nodiscard]] int load(int operand, int row) const {
    return get_integer(task.operands[operand].row(row));
  }
  void store(int operand, int row, int value) const {
    set_integer(task.operands[operand].row(row), value);
  }
  void count(int slot, int token) const {
    char* counts = task.operands[kMarks].row(slot * choose::kMarkRows + choose::kCountRow);
    set_element(DType::f32, counts, token, get_element(DType::f32, counts, token) + 1);
  }
};

void run(const Variant& v, const Descriptor& task) {
  const HostMemory memory{task};
  bool goes_on = false;
  int hits = 0;
  for (int sequence = 0; sequence < task.tile.rows / v.rows; ++sequence) {
    const Outcome outcome = advance_sequence<kMaxRows>(v, task.scalars, sequence, memory);
    goes_on |= outcome.goes_on;
    hits += outcome.hit ? 1 : 0;
  }
  memory.store(kGoesOn, 0,
               goes_on && (!v.counts_hits || suits(v, hits, memory.load(kLeastHits, 0))));
}

}  // namespace

extern const TaskType kTaskType =
    task_type_of<Variant, accepts, kNoFootprint, accesses, run>("advance", "sampling/advance");

}  // namespace mpk::advance
