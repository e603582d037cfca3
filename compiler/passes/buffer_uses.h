#pragma once

#include "runtime/plan/table.h"

namespace mpk {

struct BufferUse {
  int buffer;
  bool write;
};

/// The buffers that an operation touches. All of its tasks touch the same ones.
inline std::vector<BufferUse> uses_of(const Table& table, const Operation& operation) {
  std::vector<BufferUse> uses;
  for (const Access& access : table.accesses_of(table.tasks[operation.first_task])) {
    uses.push_back({operation.operands[access.operand], access.write});
  }
  return uses;
}

}  // namespace mpk
