// The host's record of a batch: each sequence's tokens, its reply and its pages of the KV cache.
#pragma once

#include <array>
#include <atomic>

#include "mpk/generator.h"
#include "runtime/plan/model.h"

namespace mpk {

struct Sequence {
  int number = -1;  ///< Of an open one.
  std::vector<int> tokens;
  int cached = 0;  ///< How many of the tokens have their keys and values in the cache.
  std::vector<int> pages;
  Request request;  ///< Without its prompt.
  int left = 0;     ///< Tokens that the reply may still have; 0 between replies.

  /// A step of decoding takes one. More need prefill.
  [[nodiscard]] int uncached() const { return static_cast<int>(tokens.size()) - cached; }
};

class Sequences {
 public:
  Sequences(const ModelLimits& limits, std::vector<int> stop_tokens);

  // As Generator's.
  int open();
  void close(int number);
  void submit(int number, const Request& request);
  void cancel(int number) noexcept;

  [[nodiscard]] const std::vector<int>& stop_tokens() const { return stop_tokens_; }
  [[nodiscard]] int open_count() const;
  /// Those with a reply under way, oldest first. It ends the replies that were cancelled.
  std::vector<Sequence*> replying();
  /// Ends the reply if it was cancelled.
  bool is_replying(Sequence& sequence);

  /// Adds the token that a step chose, and ends the reply if it is the last.
  Finish accept(Sequence& sequence, int token);
  /// Ends a reply, and frees the pages that it did not fill.
  void end_reply(Sequence& sequence);
  /// Forgets all but the first `length` tokens of a sequence that is between replies.
  void truncate(int number, int length);

 private:
  Sequence& find(int number);
  void resize_pages(Sequence& sequence, int tokens);

  ModelLimits limits_;
  std::vector<int> stop_tokens_;
  std::vector<int> free_pages_;
  /// A sequence's slot is its number modulo the size, so a closed number is not valid again.
  std::array<Sequence, kMaxSequences> slots_;
  std::array<std::atomic<int>, kMaxSequences>
      live_;  ///< The number of a reply that is not cancelled.
  int next_number_ = 0;
};

/// Throws what submitting the request would, even to an idle model.
void check_request(const ModelLimits& limits, const Request& request);

}  // namespace mpk
