// What must hold of mqa_logits on the host executor and on the GPU alike.
#pragma once

#include "tests/support/executor_checks.h"

namespace mpk::test {

/// Every layout, format and size, several layers to a graph.
std::vector<GraphCase> mqa_cases();

/// Test mode with empty and full ranges, absent blocks and negative scales.
void check_mqa_edges(const Plan& plan, const SessionOptions& options, int live_rows);

void check_mqa_bad_indices(const CompileOptions& options, Device device);

}  // namespace mpk::test
