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
  bool norms = false;
  ValueId gain = kNoValue;  ///< A norm may have none.
  bool plus_one = false;
  float epsilon = 0;
  Rotation rotation;

  [[nodiscard]] bool rotates() const { return rotation.positions != kNoValue; }
  /// The values at the start of a head that RoPE turns, or all if there is none.
  [[nodiscard]] int turned_values() const {
    return rotates() ? 2 * static_cast<int>(rotation.table.size() - 1) : head_size;
  }

  [[nodiscard]] std::vector<ValueId> reads() const override {
    return present({input, rotation.positions});
  }
  void tile(std::span<const Work* const> wave, TableBuilder& builder) const override;
};

}  // namespace mpk
