// Chooses the tiles of a wave of linears, by trying them all against the cost model.
#pragma once

#include "compiler/lower/builder.h"
#include "tasks/gemm/linear/params.h"

namespace mpk {

/// The most scratch that a task takes from the ring, unless the machine has `more_scratch`,
constexpr int kLinearScratchBytes = 17 * 1024;
/// and the same with the notes and the barriers.
constexpr int kReservedBytes = kLinearScratchBytes + 8 * 1024 + static_cast<int>(sizeof(Control));

/// Matrices that multiply one input.
struct LinearProblem {
  linear::Variant types;
  int rows;
  int blocks;  ///< Of K.
  bool norm = false;
  bool gated = false;
  std::vector<int> lines;  ///< Each matrix's packed rows.
  int eager_readers = 0;   ///< Tasks that start sooner if they are left workers of their own.
};

struct LinearTiling {
  linear::Variant variant;  ///< Only its types and sizes are set.
  int slices;               ///< Of K,
  int slice_blocks;         ///< and their length.
  double task_ns;
};

LinearTiling choose_tiling(const LinearProblem& problem, const Machine& machine);

}  // namespace mpk
