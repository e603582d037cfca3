// Grouped linears and experts, on the host executor and on the GPU alike.
#pragma once

#include "tests/support/executor_checks.h"

namespace mpk::test {

/// Each form, in bf16 and in each narrow format, with rows that no tile divides.
std::vector<GraphCase> grouped_cases();

/// A router over eight experts, two chosen, for batches of 1, 8, 9 and 64.
std::vector<GraphCase> expert_cases();

/// Random data, and then groups that are empty, single, crowded or padded, and tied scores.
void check_awkward_groups(const Plan& plan, const SessionOptions& options, int live_rows);

void check_bad_groups_are_named(const CompileOptions& options, Device device);

}  // namespace mpk::test
