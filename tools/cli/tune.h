#pragma once

#include "mpk/plan.h"

namespace mpk::cli {

/// Times the plan on the current GPU with other bytes in flight, stage sizes and easing than its
/// rung's, and returns the fastest. A model's tables are tuned each on its own. Every trial is
/// shown on standard error.
Plan tune(const Plan& plan);

}  // namespace mpk::cli
