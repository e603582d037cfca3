// The host's record of one sequence: its tokens, its reply, and its pages of the KV cache.
#pragma once

#include <atomic>
#include <exception>

#include "mpk/generator.h"
#include "runtime/serve/prefix_cache.h"

namespace mpk {

/// A request that stands alone, unlike a turn of a Generator's sequence.
struct ServiceRequest : Request {
  /// As `logprobs`, for the prompt's tokens from the second on.
  std::optional<int> prompt_logprobs = std::nullopt;
  /// Its bits depend on no other request and on no cache.
  bool repeatable = false;
  std::string cache_salt = {};  ///< Only requests with the same one share pages.
};

/// The most rounds of lookup that follow its last accepted draft.
constexpr int kMostRoundsAfterMiss = 8;

/// What a reply has cost.
struct Passes {
  int steps = 0;  ///< Of the model, the prompt's included.
  int drafted = 0, accepted = 0;
};

/// A slot that holds, or is to hold, a sequence's recurrent state at a position.
struct StateCopy {
  int slot;
  int position;
};

struct Sequence {
  std::vector<int> tokens;
  int prompt_end = 0;      ///< The reply's tokens follow this many.
  ServiceRequest request;  ///< Without its prompt. Its stop tokens include the model's.
  int left = 0;            ///< Tokens that the reply may still have; 0 once it has ended.
  std::atomic<bool> cancelled = false;
  std::exception_ptr error;  ///< What has ended the reply, if anything.
  std::vector<Logprobs> prompt_logprobs;

  /// Tables round differently. If this is not 0, the sequence decodes only on the table for that
  /// many rows, and its prompt's chunks follow from its own length.
  int decode_rows = 0;
  /// It has all the pages that its reply can need, and keeps those that it fills.
  bool reserves = false;

  Passes passes;
  int anchor = 0;       ///< The position of the first row that its latest step chose a token after.
  Passes judged;        ///< Those that had been made when its drafter's success was last judged,
  int plain_until = 0;  ///< and the length up to which that keeps it from drafting.
  int repeats_until = 0;  ///< Up to this many steps, its accepted drafts suggest that more will be.

  // The scheduler's.
  int cached = 0;  ///< How many of the tokens have their keys and values in the pages.
  std::vector<int> pages;
  PrefixCache::Chain chain;
  std::optional<int> reused;  ///< Once it has started: the tokens that the prefix cache had.
  int slot = -1;              ///< Among those that run.
  int marked = -1;            ///< The length that its slot's marks on the device are for.
  // In a model with a window.
  std::vector<int> window_pages;  ///< By position, as `pages` is.
  int window_start = 0;           ///< It has given back those before this one.
  // In a recurrent model.
  int state_slot = -1;
  std::optional<StateCopy> source;  ///< What its first step starts from.
  std::vector<int> worth_saving;    ///< Positions that later requests are likely to go on from.
  std::vector<StateCopy> saves;     ///< Those that its present step passes.

  [[nodiscard]] int length() const { return static_cast<int>(tokens.size()); }
  [[nodiscard]] int reply_length() const { return length() - prompt_end; }
  [[nodiscard]] bool is_replying() const { return left > 0 && !cancelled; }
  [[nodiscard]] bool is_fixed() const { return decode_rows != 0; }
  [[nodiscard]] bool scores_prompt() const { return request.prompt_logprobs.has_value(); }

  /// The rows that wait for a mixed table. A single one can go to a decode table, as a fixed
  /// sequence's reply must when it is computed again.
  [[nodiscard]] int prefill_rows() const {
    const int rows = (is_fixed() ? prompt_end : length()) - cached;
    return rows > 1 ? rows : 0;
  }

  /// Appends a request's prompt, and starts its reply.
  void begin(ServiceRequest turn, int context);
  /// Adds the token that a step chose, and ends the reply if it is the last.
  Finish accept(int token);
  /// Counts a token that was drafted rightly.
  void count_accepted();
  void end_with(std::exception_ptr cause);
};

}  // namespace mpk
