#include "runtime/executor/backend.h"

#include <fmt/core.h>

#include <algorithm>

namespace mpk {

Descriptor describe(const Table& table, int task, std::span<const Operand> buffers) {
  const Task& t = table.tasks[task];
  const Step& step = table.steps[t.step];
  Descriptor descriptor{.variant = step.variant,
                        .rows_per_item = step.rows_per_item,
                        .id = task,
                        .wait_event = t.wait,
                        .wait_count = t.wait == kNoEvent ? 0 : table.events[t.wait],
                        .first_signal = t.first_signal,
                        .signals = t.signals,
                        .tile = t.tile};
  std::ranges::copy(step.scalars, descriptor.scalars);
  for (size_t i = 0; i < step.operands.size(); ++i) {
    if (step.operands[i] != kNoBuffer) descriptor.operands[i] = buffers[step.operands[i]];
  }
  return descriptor;
}

std::string describe_wait(const Table& table, int task, int seen) {
  const int event = table.tasks[task].wait;
  return fmt::format("{} waits for event {}, which stands at {} of {}", table.name_of(task), event,
                     seen, table.events[event]);
}

std::string describe_bad_index(const Table& table, int task, int index) {
  const TaskVariant& variant = table.variants[table.steps[table.tasks[task].step].variant];
  return fmt::format("{} read {} {}, which is out of range", table.name_of(task),
                     find_family(variant.family)->index_name, index);
}

}  // namespace mpk
