// From accumulators to memory: norm scale, bias, SiLU-mul and residual.
#pragma once

#include "tasks/common/elements.cuh"
#include "tasks/gemm/linear/rows.cuh"

namespace mpk::linear {

/// Its constructor starts the loads that the end of the task will need, so that they cost it
/// nothing. `run` takes, in thread t, its warpgroup's sum of squares of row t % batch_tile.
template <bool SplitsK, Config C, Variant V>
class Epilogue;

/// What a fused norm multiplies a row's products by.
template <Variant V>
class NormScale {
 public:
  explicit MPK_DEVICE NormScale(const Descriptor& task) {
    if constexpr (V.norm) {
      gain_ = load_element<DType::f32>(task.operands[kGain].row(0), 0);
      share_ = __fdividef(1, static_cast<float>(task.scalars[kDepth]));
      epsilon_ = __int_as_float(task.scalars[kEpsilon]);
    }
  }

  MPK_DEVICE float operator()(float squares) const {
    return gain_ * rsqrtf(squares * share_ + epsilon_);
  }

 private:
  float gain_ = 0;
  float share_ = 0;
  float epsilon_ = 0;
};

/// `up` is used only if the task is gated.
template <Variant V>
MPK_DEVICE float finish(float main, float up, float residual) {
  const float value = V.gated ? silu(main) * up : main;
  return V.residual != kAbsent ? value + residual : value;
}

}  // namespace mpk::linear
