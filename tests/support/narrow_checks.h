// Narrow floats, on the host executor and on the GPU alike.
#pragma once

#include "runtime/io/json.h"
#include "tests/support/executor_checks.h"

namespace mpk::test {

/// Each way to store a weight, beside 16-bit and narrow inputs, at sizes that no block divides.
std::vector<GraphCase> narrow_cases();

/// Linears whose inputs are quantised on the way: FP8 by FP8, and with `all` each MMA of SM120.
std::string narrow_mma_graph(bool all);

/// Casts every bf16 and f16 value to each narrow type, and every code back.
void check_every_conversion(const CompileOptions& options, Device device);

/// The declarations of a weight and its scales, stored in one of these ways.
Json narrow_weight(const std::string& name, Shape shape, int way);
constexpr int kNarrowWays = 10;

}  // namespace mpk::test
