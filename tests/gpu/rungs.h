// What the files of the GPU suite share. Without a GPU the whole suite is skipped.
#pragma once

#include <vector>

#include "tests/support/executor_checks.h"

namespace mpk::test {

inline const SessionOptions kGpu{.device = Device::gpu};

/// The GPU's own, then one with bulk copies and mma.sync, and one with neither.
std::vector<int> rungs();

/// Options for a plan that runs on this GPU as the rung `cc`.
CompileOptions gpu_options(int cc, int workers = kMaxWorkers);

/// Each graph must pass `check` on each of `rungs()`.
void check_on_every_rung(const std::vector<GraphCase>& graphs,
                         void (*check)(const Plan&, const SessionOptions&, int) = check_passes);

}  // namespace mpk::test
