#include "runtime/executor/backend.h"

#include <fmt/core.h>

#include <algorithm>

namespace mpk {

Descriptor describe(const Table& table, int task, std::span<const Operand> buffers) {
  const Task& t = table.tasks[task];
  const Operation& operation = table.operations[t.operation];
  Descriptor descriptor{.variant = operation.variant,
                        .rows_per_item = operation.rows_per_item,
                        .id = task,
                        .wait_event = t.wait,
                        .wait_count = t.wait == kNoEvent ? 0 : table.events[t.wait],
                        .first_signal = t.first_signal,
                        .signals = t.signals,
                        .axis = static_cast<short>(operation.axis),
                        .tile = t.tile};
  std::ranges::copy(operation.scalars, descriptor.scalars);
  for (size_t i = 0; i < operation.operands.size(); ++i) {
    if (operation.operands[i] != kNoBuffer) descriptor.operands[i] = buffers[operation.operands[i]];
  }
  return descriptor;
}

std::string describe_wait(const Table& table, int task, int seen) {
  const int event = table.tasks[task].wait;
  return fmt::format("{} waits for event {}, which stands at {} of {}", table.name_of(task), event,
                     seen, table.events[event]);
}

std::string describe_bad_index(const Table& table, int task, int index) {
  const TaskVariant& variant =
      table.variants[table.operations[table.tasks[task].operation].variant];
  return fmt::format("{} read {} {}, which is out of range", table.name_of(task),
                     variant.type->index_name, index);
}

}  // namespace mpk
