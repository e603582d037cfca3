// What joins the two products of a gated linear: a short formula (tasks/rowwise/formula).
#pragma once

#include "tasks/rowwise/formula/steps.h"

namespace mpk::linear {

constexpr int kMaxGateSteps = 20;

/// With no steps it is silu(gate) x up. Otherwise its last step is the result. A kGiven step is the
/// gate if its `c` is 0, and else up.
struct Gate {
  int step_count;
  formula::Step steps[kMaxGateSteps];

  [[nodiscard]] constexpr bool is_valid() const {
    if (step_count < 0 || step_count > kMaxGateSteps) return false;
    for (int i = 0; i < step_count; ++i) {
      const auto [code, a, b, c] = steps[i];
      if (code == formula::kConstant || code == formula::kGiven) continue;
      if (!formula::is_function(code) || code >= formula::kCodes) return false;
      if (lesser(a, lesser(b, c)) < 0 || greater(a, greater(b, c)) >= i) return false;
    }
    return true;
  }
};
MPK_FIELDS(Gate, step_count, steps);

}  // namespace mpk::linear
