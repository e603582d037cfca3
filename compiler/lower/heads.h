#pragma once

#include "compiler/lower/work.h"

namespace mpk {

/// result = [rotation of] [rmsnorm of] each head of the input
struct HeadsWork final : Work {
  struct Rotation {
    ValueId positions = kNoValue;
    std::vector<float> table;  ///< See tasks/attention/heads/params.h.

    bool operator==(const Rotation&) const = default;
  };

  ValueId input = kNoValue;
  int head_size = 0;
  ValueId gain = kNoValue;
  float epsilon = 0;
  Rotation rotation;

  [[nodiscard]] bool rotates() const { return rotation.positions != kNoValue; }

  [[nodiscard]] std::vector<ValueId> reads() const override {
    return present({input, rotation.positions});
  }
  void tile(std::span<const Work* const> wave, TableBuilder& builder) const override;
};

}  // namespace mpk
