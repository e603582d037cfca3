#pragma once

#include "compiler/lower/work.h"

namespace mpk {

/// A layer norm is a kind of its own, because other work absorbs only an RMS norm.
template <bool Centred>
struct AnyNormWork final : Work {
  ValueId input = kNoValue;
  ValueId gain = kNoValue;
  ValueId bias = kNoValue;
  float epsilon = 0;
  bool plus_one = false;

  [[nodiscard]] std::vector<ValueId> reads() const override { return {input}; }
  void tile(std::span<const Work* const> wave, TableBuilder& builder) const override;
};

using NormWork = AnyNormWork<false>;
using LayerNormWork = AnyNormWork<true>;

}  // namespace mpk
