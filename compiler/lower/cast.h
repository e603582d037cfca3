#pragma once

#include "compiler/lower/work.h"

namespace mpk {

/// result = input in the result's type, with the scales of whichever is narrow.
struct CastWork final : Work {
  ValueId input = kNoValue;
  ValueId given_scales = kNoValue;  ///< Of the result. It finds any others.

  [[nodiscard]] std::vector<ValueId> reads() const override {
    return given_scales == kNoValue ? std::vector{input} : std::vector{input, given_scales};
  }
  void tile(std::span<const Work* const> wave, TableBuilder& builder) const override;
};

}  // namespace mpk
