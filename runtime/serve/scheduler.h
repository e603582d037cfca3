// Decides what each step computes, and which pages each sequence has. It knows no device.
#pragma once

#include <deque>
#include <memory>

#include "runtime/serve/drafting.h"
#include "runtime/serve/page_pool.h"
#include "runtime/serve/window_pages.h"

namespace mpk {

struct SchedulerStats {
  int running = 0, waiting = 0;
  int pages = 0, used_pages = 0, cached_pages = 0;
  int window_pages = 0, used_window_pages = 0;
  i64 prompt_tokens = 0, cached_tokens = 0, preemptions = 0;
};

/// Sequences start in the order of their arrival, and take pages as they need them. When those run
/// out, the youngest gives its own back and waits again, so the oldest always goes on.
class Scheduler {
 public:
  using Shared = std::shared_ptr<Sequence>;

  /// `chunk_rows` has the rows of each mixed table.
  Scheduler(const ModelLimits& limits, std::vector<int> chunk_rows, Drafting drafting = {});

  /// The sequence has begun a reply that fits the cache, and has its pages if it reserves them.
  void add(Shared sequence);
  /// The next step. It has no parts if nothing is left to do.
  Step schedule();
  /// Notes how long a mixed step took, so that later ones do not hold streams up for too long.
  void note_duration(const Step& step, double milliseconds);
  /// After a step: shares the pages that it filled, and returns the sequences that have ended.
  std::vector<Shared> retire();
  void end_all(const std::exception_ptr& cause);

  /// Gives a sequence pages for this many tokens, and no more. Enough must be available.
  void resize_pages(Sequence& sequence, int tokens);
  /// Takes back what a sequence that is not running holds. One that reserves keeps what it has
  /// cached, if it can go on from there.
  void release(Sequence& sequence);
  [[nodiscard]] Drafting& drafting() { return drafting_; }
  [[nodiscard]] int available_pages() const { return pool_.available(); }
  /// The most pages of a window that a sequence with this many of its own needs.
  [[nodiscard]] int window_need(int pages) const {
    return std::min(pages, window_span(limits_.window, chunk_rows_.back()));
  }
  [[nodiscard]] bool has_waiting() const { return !waiting_.empty(); }
  [[nodiscard]] bool is_idle() const { return waiting_.empty() && running_.empty(); }
  [[nodiscard]] SchedulerStats stats() const;

 private:
  /// Starts the first that waits, if the batch and the cache have room.
  bool admit();
  /// Gives it the pages that the prefix cache has of its tokens.
  void reuse_prefix(Sequence& sequence);
  /// Puts the pages that it has filled in the prefix cache, with the states that it has saved.
  void share_prefix(Sequence& sequence);
  void plan_saves(const Step& step);
  void drop_copies(Sequence& sequence);
  /// The tokens that it has cached after its next step, at most.
  [[nodiscard]] int next_end(const Sequence& sequence) const;
  void make_room();
  void preempt_youngest();
  [[nodiscard]] int table_for(int rows) const;
  [[nodiscard]] Step mixed_step(int table_rows, int rows, bool admits);
  Step schedule_mixed();
  Step schedule_decode(int most_steps);

  ModelLimits limits_;
  std::vector<int> chunk_rows_;  ///< Ascending.
  Drafting drafting_;
  PagePool pool_;
  PrefixCache cache_;
  PrefixPool states_;
  WindowPages windows_;
  std::deque<Shared> waiting_;
  std::vector<Shared> running_;  ///< The oldest first.
  std::vector<int> free_slots_;
  int pause_rows_ = 512;      ///< The most rows of a step that a stream should wait for.
  bool owes_decode_ = false;  ///< The latest step left a decoding sequence out.
  SchedulerStats totals_;
};

}  // namespace mpk
