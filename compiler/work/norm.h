#pragma once

#include "compiler/work/work.h"

namespace mpk {

struct NormWork final : Work {
  ValueId input = kNoValue;
  ValueId gain = kNoValue;
  float epsilon = 0;

  [[nodiscard]] std::vector<ValueId> reads() const override { return {input}; }
  void tile(std::span<const Work* const> wave, TableBuilder& builder) const override;
};

}  // namespace mpk
