// The device under test. A suite links either device_host.cpp or device_gpu.cpp, so a test case
// that uses only these functions runs on the host executor in one program, and on the GPU in
// another.
#pragma once

#include <vector>

#include "tests/support/checks.h"

namespace mpk::test {

SessionOptions on_device();

/// On the host, cc90. On a GPU, its own rung, then one with bulk copies and mma.sync, and one with
/// neither.
std::vector<int> rungs();

/// Repeats the calling test case for each of `rungs()`, and gives the current one.
int each_rung();

/// Options for a plan that runs as the rung `cc`: on all of a GPU's SMs, or on seven host workers.
CompileOptions device_options(int cc = rungs().front());
CompileOptions device_options(int cc, int workers);

using PlanCheck = void (*)(const Plan& plan, const SessionOptions& options, int live_rows);

/// Each graph must pass `check`: on a GPU as each of `rungs()`, and on the host in a random order
/// of tasks that the events allow.
void check_graphs(const std::vector<GraphCase>& graphs, PlanCheck check = check_passes);

}  // namespace mpk::test
