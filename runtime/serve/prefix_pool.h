#pragma once

#include <map>
#include <optional>

#include "runtime/serve/page_pool.h"
#include "tasks/common/base.h"

namespace mpk {

/// Slots whose contents follow from the tokens up to some page: recurrent state, or a page of a
/// window. One without a user stays under the prefix cache's entry for those tokens, until its room
/// is needed.
class PrefixPool {
 public:
  explicit PrefixPool(int slots) : pool_(slots), entries_(slots) {}

  [[nodiscard]] int available() const { return pool_.available(); }
  [[nodiscard]] bool has(u64 entry) const { return slots_.contains(entry); }

  /// One must be available.
  int take();
  /// The slot with that entry's copy, which must exist.
  int hold(u64 entry);
  /// The slot has become that entry's copy, unless there is one already.
  void keep(int slot, u64 entry);
  void release(int slot) { pool_.release(slot, entries_[slot].has_value()); }

 private:
  PagePool pool_;
  std::map<u64, int> slots_;
  std::vector<std::optional<u64>> entries_;  ///< By slot.
};

}  // namespace mpk
