#pragma once

#include "compiler/work/linear_weights.h"
#include "compiler/work/work.h"

namespace mpk {

/// result = [SiLU-mul of] ([rmsnorm of] input x weight^T [+ bias]) [+ residual]
struct LinearWork final : Work {
  ValueId input = kNoValue;
  ValueId gain = kNoValue;  ///< Of a fused norm.
  float epsilon = 0;
  linear::Variant types{};
  LinearSide main;  ///< The gate, if there is an `up`.
  LinearSide up;

  [[nodiscard]] bool gated() const { return up.weight != kNoValue; }

  [[nodiscard]] std::vector<ValueId> reads() const override { return {input}; }
  [[nodiscard]] std::vector<int> merge_key() const override;
  void tile(std::span<const Work* const> wave, TableBuilder& builder) const override;
};

}  // namespace mpk
