#include "runtime/plan/mailboxes.h"

#include "runtime/io/fail.h"

namespace mpk {

BufferHistories::BufferHistories(const Table& table)
    : table_(table), histories_(table.buffers.size()) {
  for (const Task& task : table.tasks) {
    const int index = task.operation;
    const Operation& operation = table.operations[index];
    // A user's code, which has no host twin, may store a value more than once.
    const bool stores_once = table.variants[operation.variant].type->run != nullptr;
    for (const Access& access : table.accesses_of(task)) {
      History& history = histories_[operation.operands[access.operand]];
      if (history.first < 0) history.first = index;
      history.last = index;
      if (access.clears) {
        history.is_rewritten |= history.clearer >= 0 && history.clearer != index;
        history.clearer = index;
        history.cleared_bytes +=
            (access.row_end - access.row_begin) * (access.byte_end - access.byte_begin);
      } else if (access.write) {
        history.is_rewritten |= history.first != index || !stores_once;
        history.writer = index;
      } else {
        history.is_rewritten |= history.writer == index;  // It reads what it has left there.
      }
    }
  }
}

bool BufferHistories::may_poll(int operation, const Access& access) const {
  const int buffer = table_.operations[operation].operands[access.operand];
  const History& history = histories_[buffer];
  if (access.write) return history.first == operation;
  const Buffer::Kind kind = table_.buffers[buffer].kind;
  return history.writer < 0 ||
         ((kind == Buffer::workspace || kind == Buffer::mailbox) && !history.is_rewritten);
}

bool BufferHistories::is_left_empty(int buffer) const {
  const History& history = histories_[buffer];
  return history.clearer >= 0 && history.clearer == history.last &&
         table_.operations[history.clearer].rows_per_item == 0 &&
         history.cleared_bytes == table_.buffers[buffer].rows * table_.buffers[buffer].pitch;
}

void check_mailboxes(const Table& table) {
  const BufferHistories histories(table);
  for (int b = 0; b < std::ssize(table.buffers); ++b) {
    if (table.buffers[b].kind == Buffer::mailbox && !histories.is_left_empty(b))
      fail("mailbox {} is not left empty", b);
  }
  for (int index = 0; index < std::ssize(table.operations); ++index) {
    const Operation& operation = table.operations[index];
    for (const Access& access : table.accesses_of(table.tasks[operation.first_task])) {
      const bool is_stale =
          !access.write &&
          table.buffers[operation.operands[access.operand]].kind == Buffer::workspace;
      if (access.polled && (is_stale || !histories.may_poll(index, access)))
        fail("{} touches operand {} ahead of its event, and it is no mailbox", operation.label,
             access.operand);
    }
  }
}

}  // namespace mpk
