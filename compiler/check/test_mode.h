// Runs a plan as it ships, and compares what it computes with the reference.
#pragma once

#include "compiler/check/comparison.h"
#include "compiler/check/harness.h"

namespace mpk {

struct TestReport {
  /// Each tensor that the run stores, beside the reference on the run's own operands. These decide
  /// the test, since their errors do not grow with the graph's depth.
  std::vector<Comparison> tensors;
  /// Each output beside the reference on the graph's inputs, with all the rounding on the way.
  std::vector<Comparison> outputs;
  std::string first_divergence;  ///< The first of `tensors` to fail, and its layers.

  [[nodiscard]] bool passed() const { return first_divergence.empty(); }
};

/// Compares over all of `draws` together. The harness is left with the last of them.
TestReport run_test(Harness& harness, std::span<const DataSource> draws, int live_rows);

/// Seeded random data: one draw, or several if some tensor is so small that one unlucky
/// cancellation would decide its relative error.
std::vector<DataSource> random_draws(const Graph& graph, int live_rows);

}  // namespace mpk
