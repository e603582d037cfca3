#pragma once

#include <list>
#include <vector>

namespace mpk {

/// Counts the users of each page of the KV cache. A page without any keeps its contents until it is
/// taken again, and the pool takes last those that were worth keeping most recently.
class PagePool {
 public:
  explicit PagePool(int pages);

  /// The pages without a user.
  [[nodiscard]] int available() const { return static_cast<int>(idle_.size()); }

  /// One must be available.
  int take();
  void hold(int page);
  void release(int page, bool worth_keeping);

 private:
  std::vector<int> users_;
  std::list<int> idle_;                           ///< The next to take is first.
  std::vector<std::list<int>::iterator> places_;  ///< Of those in that list.
};

}  // namespace mpk
