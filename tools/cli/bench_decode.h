#pragma once

#include "runtime/serve/conversations.h"

namespace mpk::cli {

/// Decode steps in each timed round. The plan needs room for them after the context.
constexpr int kTimedSteps = 32;

struct Reply {
  std::vector<int> tokens;
  std::vector<float> logits;
  Finish finish = Finish::not_yet;

  void add(const Token& token) {
    tokens.push_back(token.id);
    logits.insert(logits.end(), token.logits.begin(), token.logits.end());
    finish = token.finish;
  }
};

struct DecodeTiming {
  double step_us;
  double bytes;        ///< The weights, and the keys and values of the context.
  int steps, drafted;  ///< Of one timed round: the most of any sequence.
  double first_token_us;
  /// Of the last sequence. With `keep_logits`, one more round gives the reply its logits.
  std::vector<int> prompt;
  Reply reply;
  std::optional<double> experts;  ///< Distinct ones that a layer read in the last step, on average.
};

/// Throws unless the model has room for `time_decoding`.
void check_timing(const ModelLimits& limits, int batch, int context);

/// Fills `batch` sequences with `context` random tokens each, and times what a caller sees: from
/// the requests to their last tokens. Throws if two rounds give different tokens.
DecodeTiming time_decoding(const Plan& plan, Conversations& sequences, int batch, int context,
                           Request settings);

}  // namespace mpk::cli
