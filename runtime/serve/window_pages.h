#pragma once

#include <span>

#include "runtime/plan/model.h"
#include "runtime/serve/prefix_pool.h"
#include "runtime/serve/sequence.h"

namespace mpk {

/// The pages of the layers that attend only within a window. A sequence holds those from its
/// window's start to the end of its next step. In a model without a window, it needs none.
class WindowPages {
 public:
  explicit WindowPages(const ModelLimits& limits)
      : window_(limits.window), pool_(limits.window_pages) {}

  [[nodiscard]] int available() const { return pool_.available(); }
  /// How many more a sequence needs to reach this many tokens.
  [[nodiscard]] int missing(const Sequence& sequence, int tokens) const;
  /// The tokens that it reaches with so many more pages.
  [[nodiscard]] int reach(const Sequence& sequence, int more = 0) const;
  /// Whether it still holds the window before its first token that is not cached.
  [[nodiscard]] bool has_window(const Sequence& sequence) const;

  /// Takes back what is behind its window or past these tokens, and gives it what is missing.
  void resize(Sequence& sequence, int tokens);

  /// Notes that the last page of its chain is full.
  void share(const Sequence& sequence);
  /// Whether the pool has the window at the end of these entries of the prefix cache.
  [[nodiscard]] bool can_resume(std::span<const u64> entries) const;
  /// Gives that window to a sequence without pages.
  void resume(Sequence& sequence, std::span<const u64> entries);

 private:
  /// The first page that a token at this position attends to.
  [[nodiscard]] int first_page(i64 position) const;

  int window_;
  PrefixPool pool_;
};

}  // namespace mpk
