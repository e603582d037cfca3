// Runs a plan as it ships, and compares its outputs with the reference.
#pragma once

#include <optional>
#include <span>

#include "compiler/check/harness.h"

namespace mpk {

/// Of an output as a whole: |error| / |reference|. Rounding to bf16 once gives about 1.7e-3.
constexpr double kRelativeL2Bound = 1e-2;
/// Of each element: |error| / (|reference| + RMS), with the larger of its row's RMS and its
/// tensor's. One wrong element hardly moves the L2 norm, but breaks this.
constexpr double kElementBound = 1.0 / 16;

struct Comparison {
  std::string name;
  double max_abs = 0;
  double worst_element = 0;  ///< In the units of kElementBound.
  double error_squares = 0, reference_squares = 0;
  bool stray_write = false;  ///< To the guard bytes, or to rows that are not live.

  [[nodiscard]] double relative_l2() const;
  [[nodiscard]] bool passed() const;
};

/// Compares whole rows. A NaN counts as an infinite error.
Comparison compare(std::span<const double> actual, std::span<const double> reference,
                   size_t columns);

struct TestReport {
  std::vector<Comparison> outputs;
  std::string first_divergence;  ///< Empty if all passed.

  [[nodiscard]] bool passed() const;
};

/// Compares over all of `draws` together. The harness is left with the last of them.
TestReport run_test(Harness& harness, std::span<const DataSource> draws, int live_rows);

/// Seeded random data: one draw, or several if some tensor is so small that one unlucky
/// cancellation would decide its relative error.
std::vector<DataSource> random_draws(const Graph& graph, int live_rows);

}  // namespace mpk
