// What makes it safe for a task to touch a buffer ahead of its event.
//
// A reader takes any value but NaN for the one that it waits for. So a mailbox must be empty when a
// run starts, and each of its values must be stored once. Events order it like any other buffer.
#pragma once

#include "runtime/plan/table.h"

namespace mpk {

/// How the operations of a table use each buffer.
class BufferHistories {
 public:
  explicit BufferHistories(const Table& table);

  /// Whether an access of this operation may be `polled`, once an activation is a mailbox.
  [[nodiscard]] bool may_poll(int operation, const Access& access) const;
  /// Whether the last operation to use the buffer empties all of it.
  [[nodiscard]] bool is_left_empty(int buffer) const;

 private:
  struct History {
    int first = -1, last = -1;  ///< Of the operations that use it.
    int writer = -1;            ///< The last that stores values in it.
    bool is_rewritten = false;
    int clearer = -1;
    i64 cleared_bytes = 0;
  };

  const Table& table_;
  std::vector<History> histories_;
};

/// Throws unless each polled access is safe, and each mailbox is left empty. No two tasks of an
/// operation may write the same bytes.
void check_mailboxes(const Table& table);

}  // namespace mpk
