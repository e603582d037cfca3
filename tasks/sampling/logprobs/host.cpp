#include <algorithm>
#include <limits>
#include <numeric>

#include "tasks/formats/numbers.h"
#include "tasks/sampling/logprobs/params.h"
#include "tasks/task_type.h"

namespace mpk::logprobs {
namespace {

bool accepts(const Variant& v, const Tile& tile, std::span<const int> scalars) {
  return is_float(v.type) && tile.rows <= 1 && within(scalars[kWidth], 1 << 23);
}

Footprint footprint(const Variant& /*v*/) { return {.scratch_bytes = choose::kScratchBytes}; }

std::vector<Access> accesses(const Variant& v, const Tile& tile, std::span<const int> scalars) {
  const i64 row = tile.row;
  std::vector<Access> all{tile_access(kLogits, false, v.type, tile, 0, scalars[kWidth], false),
                          integers_access(kTokens, row, row + 1),
                          integers_access(kCounts, row, row + 1),
                          tile_access(kOutput, true, DType::f32, tile, 0, kMaxTop + 1, false),
                          {kIds, true, row * kMaxTop, (row + 1) * kMaxTop, 0, 4, 4}};
  if (v.targets) all.push_back(integers_access(kTargets, row, row + 1));
  return all;
}

void run(const Variant& v, const Descriptor& task) {
  constexpr float kNothing = -std::numeric_limits<float>::infinity();
  const int row = task.tile.row;
  const auto integer = [&](int operand) { return get_integer(task.operands[operand].row(row)); };
  std::vector<float> entries(kMaxTop + 1, kNothing);
  std::vector<int> ids;
  if (integer(kCounts) >= 0) {
    std::vector<float> logits(task.scalars[kWidth]);
    get_elements(v.type, task.operands[kLogits].row(row), 0, logits);
    for (int id = 0; id < std::ssize(logits); ++id) {
      if (!std::isnan(logits[id])) ids.push_back(id);
    }
    const i64 count = std::min<i64>({integer(kCounts), kMaxTop, std::ssize(ids)});
    std::ranges::partial_sort(ids, ids.begin() + count, {},
                              [&](int id) { return std::pair(-logits[id], id); });
    ids.resize(count);
    const float largest = std::ranges::max(logits);
    const double sum =
        std::accumulate(logits.begin(), logits.end(), 0.0,
                        [&](double all, float logit) { return all + std::exp(logit - largest); });
    const auto entry = [&](int id) {
      return logits[id] - largest - static_cast<float>(std::log(sum));
    };
    const int token = v.targets && integer(kTargets) >= 0 ? integer(kTargets) : integer(kTokens);
    if (token >= 0 && token < std::ssize(logits)) entries[0] = entry(token);
    std::ranges::transform(ids, entries.begin() + 1, entry);
  }
  ids.resize(kMaxTop, -1);
  set_elements(DType::f32, task.operands[kOutput].row(row), 0, entries);
  for (int i = 0; i < kMaxTop; ++i) set_integer(task.operands[kIds].row(row * kMaxTop + i), ids[i]);
}

}  // namespace

extern const TaskType kTaskType =
    task_type_of<Variant, accepts, footprint, accesses, run>("logprobs", "sampling/logprobs");

}  // namespace mpk::logprobs
