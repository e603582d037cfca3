#pragma once

#include "compiler/lower/work.h"

namespace mpk {

/// result = input x weight^T, plus the residual. See tasks/gemm/matmul/params.h.
struct MatmulWork final : Work {
  ValueId input = kNoValue;
  ValueId weight = kNoValue;
  ValueId squares = kNoValue;
  int heads = 1;
  int terms = 1;
  int gap_at = 0, gap = 0;

  [[nodiscard]] std::vector<ValueId> reads() const override { return {input, weight}; }
  void tile(std::span<const Work* const> wave, TableBuilder& builder) const override;
};

}  // namespace mpk
