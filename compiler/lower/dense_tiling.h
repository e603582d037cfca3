// Chooses the tiles of a product on the CUDA cores.
#pragma once

#include <vector>

#include "compiler/lower/builder.h"
#include "tasks/gemm/dense/params.h"

namespace mpk {

/// The longest row whose inputs every rung can hold at once, as a prologue's reductions need.
constexpr int kLongestHeldRow = 4096;

/// Products that share their inputs.
struct DenseProblem {
  DType weights;
  int rows, depth;
  std::vector<int> widths;
  bool holds_rows = false;  ///< The prologue has reductions.
};

struct DenseTiling {
  dense::Geometry geometry{};
  int columns = 0;  ///< Of a tile.
  double task_ns = 0;
  double math_ns = 0;  ///< What is left of the whole if all its weights have arrived.
};

DenseTiling choose_dense_tiling(const DenseProblem& problem, const Machine& machine);

/// What its tasks may take from the ring, beyond what a linear leaves for scratch.
int more_scratch_for(const Rung& rung);

}  // namespace mpk
