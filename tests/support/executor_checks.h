// What must hold on the host executor and on the GPU alike.
#pragma once

#include "compiler/check/test_mode.h"
#include "tests/support/graphs.h"

namespace mpk::test {

TestReport test_plan(const Plan& plan, const SessionOptions& options, int live_rows);

/// Runs test mode, and fails the test with the report's figures unless it passes.
void check_passes(const Plan& plan, const SessionOptions& options, int live_rows);

// These take a plan from small_stack.
void check_skipped_task_is_caught(const Plan& plan, Device device);
void check_endless_wait_is_named(const Plan& plan, Device device);
void check_live_rows(const Plan& plan, Device device);

void check_bad_indices_are_named(const CompileOptions& options, Device device);

/// Every task is on its own track, after those that it waits for, and its parts fill it.
void check_trace(const std::string& json, const Plan& plan);

/// One linear for each way in which a tile can be laid out, at this batch.
std::string tile_shapes_graph(int batch);

/// An f16 norm whose input times its gain is far beyond f16's range.
std::string large_f16_norm_graph();

}  // namespace mpk::test
