#include "runtime/plan/table.h"

#include <fmt/core.h>

namespace mpk {

std::vector<Access> Table::accesses_of(const Task& task) const {
  const Step& step = steps[task.step];
  const TaskVariant& variant = variants[step.variant];
  return find_family(variant.family)->accesses(variant.fields, task.tile, step.scalars);
}

double Table::bytes_of(Buffer::Kind kind) const {
  double bytes = 0;
  for (const Buffer& buffer : buffers) {
    if (buffer.kind == kind) bytes += static_cast<double>(buffer.rows * buffer.pitch);
  }
  return bytes;
}

std::string Table::name_of(int task) const {
  return fmt::format("task {} of {} on SM {}", task, steps[tasks[task].step].label,
                     tasks[task].worker);
}

}  // namespace mpk
