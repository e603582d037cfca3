// What argmax and sampling must do, on the host executor and on the GPU alike.
#pragma once

#include "mpk/compiler.h"
#include "mpk/executor.h"

namespace mpk::test {

/// Negative logits, ties, -inf and NaN.
void check_edge_choices(const CompileOptions& options, Device device);

/// A chi-squared test for each kind of setting, and that a seed repeats its draws.
void check_sampled_frequencies(const CompileOptions& options, Device device);

}  // namespace mpk::test
