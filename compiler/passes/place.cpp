#include <algorithm>
#include <queue>

#include "compiler/passes/passes.h"
#include "compiler/passes/steps.h"
#include "compiler/work/cost.h"

namespace mpk {

Placed place(Tiled tiled) {
  Table& table = tiled.table;
  // The worker that has been free the longest has also had the longest to fill its ring.
  using Worker = std::pair<double, int>;
  std::priority_queue<Worker, std::vector<Worker>, std::greater<>> free_at;
  for (int w = 0; w < table.workers; ++w) free_at.emplace(0, w);
  std::vector<double> ready_at(table.buffers.size());
  double end = 0;
  for (const Step& step : table.steps) {
    const std::vector<BufferUse> uses = uses_of(table, step);
    double start = 0;
    for (const BufferUse use : uses) start = std::max(start, ready_at[use.buffer]);
    double finish = start;
    for (int t = step.first_task; t < step.first_task + step.tasks; ++t) {
      const auto [free, worker] = free_at.top();
      const double done = std::max(free, start) + tiled.task_ns[t];
      free_at.pop();
      free_at.emplace(done, worker);
      table.tasks[t].worker = worker;
      finish = std::max(finish, done);
    }
    for (const BufferUse use : uses) {
      if (use.write) ready_at[use.buffer] = finish + cost::kHandOffNs;
    }
    end = std::max(end, finish);
  }
  return {std::move(table), end / 1000};
}

}  // namespace mpk
