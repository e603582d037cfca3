#pragma once

#include "runtime/plan/table.h"

namespace mpk {

struct BufferUse {
  int buffer;
  bool write;
};

/// The buffers that a step touches. All of its tasks touch the same ones.
inline std::vector<BufferUse> uses_of(const Table& table, const Step& step) {
  std::vector<BufferUse> uses;
  for (const Access& access : table.accesses_of(table.tasks[step.first_task])) {
    uses.push_back({step.operands[access.operand], access.write});
  }
  return uses;
}

}  // namespace mpk
