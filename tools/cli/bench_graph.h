#pragma once

#include <optional>

#include "compiler/check/harness.h"

namespace mpk::cli {

struct Timing {
  double median_us;                     ///< On a GPU, replayed from a CUDA graph.
  std::optional<double> uncaptured_us;  ///< On a GPU, launched one by one on a stream.
};

/// Times a harness that has just run on `data`. Throws if a timed run's outputs differ from that
/// run's by a single bit.
Timing benchmark(const Plan& plan, Harness& harness, const DataSource& data);

}  // namespace mpk::cli
