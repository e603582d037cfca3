// From accumulators to memory: norm scale, bias, gate and residual.
#pragma once

#include "tasks/common/elements.cuh"
#include "tasks/gemm/linear/gate.cuh"
#include "tasks/gemm/linear/norm.cuh"
#include "tasks/gemm/linear/rows.cuh"

namespace mpk::linear {

/// Its constructor starts the loads that the end of the task will need, so that they cost it
/// nothing. `run` takes, in thread t, its warpgroup's sum of squares of row t % batch_tile.
template <bool SplitsK, Config C, Variant V>
class Epilogue;

/// `up` is used only if the task is gated.
template <Variant V>
MPK_DEVICE float finish(float main, float up, float residual) {
  const float value = V.gated ? apply_gate<V.gate>(main, up) : main;
  return V.residual != kAbsent ? value + residual : value;
}

}  // namespace mpk::linear
