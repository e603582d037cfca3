// Checks that several test files share.
#pragma once

#include "compiler/check/test_mode.h"
#include "tests/support/graphs.h"

namespace mpk::test {

TestReport test_plan(const Plan& plan, const SessionOptions& options, int live_rows);

/// Runs test mode, and fails the test with the report's figures unless it passes. The graph is
/// shallow, so its outputs must also keep the bounds with all their rounding.
void check_passes(const Plan& plan, const SessionOptions& options, int live_rows);

/// Every task is on its own track, after those that it waits for, and its parts fill it.
void check_trace(const std::string& json, const Plan& plan);

}  // namespace mpk::test
