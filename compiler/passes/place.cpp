#include <algorithm>
#include <queue>
#include <utility>

#include "compiler/lower/cost.h"
#include "compiler/passes/buffer_uses.h"
#include "compiler/passes/passes.h"

namespace mpk {

Placed place(Tiled tiled) {
  Table& table = tiled.table;
  // The worker that has been free the longest has also had the longest to fill its ring.
  using Worker = std::pair<double, int>;
  std::priority_queue<Worker, std::vector<Worker>, std::greater<>> free_at;
  for (int w = 0; w < table.workers; ++w) free_at.emplace(0, w);
  std::vector<double> ready_at(table.buffers.size());
  double end = 0;
  for (const Operation& operation : table.operations) {
    const std::vector<BufferUse> uses = uses_of(table, operation);
    double start = 0;
    for (const BufferUse use : uses) start = std::max(start, ready_at[use.buffer]);
    double finish = start;
    const auto give = [&](int t, const Worker& worker) {
      const double done = std::max(worker.first, start) + tiled.task_ns[t];
      free_at.emplace(done, worker.second);
      table.tasks[t].worker = worker.second;
      finish = std::max(finish, done);
    };
    if (tiled.pinned.contains(table.tasks[operation.first_task].operation)) {
      for (auto all = std::exchange(free_at, {}); !all.empty(); all.pop())
        give(operation.first_task + all.top().second, all.top());
    } else {
      for (int t = operation.first_task; t < operation.first_task + operation.tasks; ++t) {
        const Worker worker = free_at.top();
        free_at.pop();
        give(t, worker);
      }
    }
    for (const BufferUse use : uses) {
      if (use.write) ready_at[use.buffer] = finish + cost::kHandOffNs;
    }
    end = std::max(end, finish);
  }
  return {std::move(table), end / 1000};
}

}  // namespace mpk
