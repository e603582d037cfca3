#pragma once

#include "tests/support/graphs.h"

namespace mpk::test {

/// Graphs of batched_linear and prenorm_linear at awkward sizes, split and whole, among other ops.
std::vector<GraphCase> matmul_cases();

}  // namespace mpk::test
