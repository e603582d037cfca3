#include "runtime/plan/table.h"

#include <fmt/core.h>

#include <set>

namespace mpk {

std::vector<Access> Table::accesses_of(const Task& task) const {
  const Operation& operation = operations[task.operation];
  const TaskVariant& variant = variants[operation.variant];
  return variant.type->accesses(variant.fields, task.tile, operation.scalars);
}

double Table::bytes_of(Buffer::Kind kind) const {
  double bytes = 0;
  for (const Buffer& buffer : buffers) {
    if (buffer.kind == kind) bytes += static_cast<double>(buffer.rows * buffer.pitch);
  }
  return bytes;
}

double Table::cache_bytes() const {
  double bytes = 0;
  for (const Packing& packing : packings) {
    const Buffer& buffer = buffers[packing.buffer];
    if (buffer.kind == Buffer::state && packing.layout == Packing::matrix)
      bytes += static_cast<double>(buffer.rows * buffer.pitch);
  }
  return bytes;
}

double Table::streamed_bytes() const {
  std::set<int> streamed;
  for (const Operation& operation : operations) {
    for (const Access& access : accesses_of(tasks[operation.first_task])) {
      if (!access.sparse) streamed.insert(operation.operands[access.operand]);
    }
  }
  double bytes = 0;
  for (const int b : streamed) {
    if (buffers[b].kind == Buffer::weight)
      bytes += static_cast<double>(buffers[b].rows * buffers[b].pitch);
  }
  return bytes;
}

std::string Table::name_of(int task) const {
  return fmt::format("task {} of {} on SM {}", task, operations[tasks[task].operation].label,
                     tasks[task].worker);
}

}  // namespace mpk
