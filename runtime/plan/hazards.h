// Which tasks must finish before which, from the regions that they read and write.
#pragma once

#include <algorithm>
#include <functional>
#include <memory>

#include "runtime/plan/table.h"

namespace mpk {

/// For each worker, the latest of its tasks in some set, or kNoTask. A worker finishes its tasks
/// in order, so the latest stands for the rest.
using Clock = std::vector<int>;
constexpr int kNoTask = -1;

inline void join(Clock& into, const Clock& other) {
  for (size_t w = 0; w < into.size(); ++w) into[w] = std::max(into[w], other[w]);
}

inline bool covers(const Clock& known, const Clock& needed) {
  return std::ranges::equal(known, needed, std::greater_equal{});
}

/// Calls `visit(task, needs)` for each task in table order. `needs` holds the last writers of what
/// the task touches, and the readers since then of what it writes.
///
/// Throws InputError if a task reads an activation that nothing wrote, if it reads ahead of its
/// event what an earlier task writes, if two tasks of an operation write the same bytes, or if part
/// of an output is never written.
void for_each_hazard(const Table& table, const std::function<void(int, const Clock&)>& visit);

}  // namespace mpk
