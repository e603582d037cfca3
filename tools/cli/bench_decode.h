#pragma once

#include "runtime/generate/engine.h"

namespace mpk::cli {

/// Decode steps in each timed round. The plan needs room for them after the context.
constexpr int kTimedSteps = 32;

struct DecodeTiming {
  double step_us;
  double bytes;  ///< The weights, and the keys and values of the context.
  double first_token_us;
};

/// Fills `batch` sequences with `context` random tokens each, and times what a caller sees: from
/// the requests to their last tokens. Throws if two rounds give different tokens.
DecodeTiming time_decoding(const Plan& plan, Engine& engine, int batch, int context,
                           Request settings);

}  // namespace mpk::cli
