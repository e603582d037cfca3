#pragma once

#include "compiler/lower/work.h"
#include "tasks/sampling/choose/params.h"

namespace mpk {

/// result = the id of each row's largest logit or, with a temperature, a draw.
struct ChooseWork final : Work {
  ValueId logits = kNoValue;
  ValueId temperature = kNoValue, top_k = kNoValue, top_p = kNoValue;
  ValueId seed = kNoValue, positions = kNoValue, min_p = kNoValue;
  ValueId penalties = kNoValue, slots = kNoValue, marks = kNoValue, mask = kNoValue;
  ValueId drafts = kNoValue, id_offsets = kNoValue;
  int fallback = choose::kNoChoice;

  [[nodiscard]] std::vector<ValueId> reads() const override {
    return present({logits, temperature, top_k, top_p, seed, positions, min_p, penalties, slots,
                    marks, mask, drafts});
  }
  void tile(std::span<const Work* const> wave, TableBuilder& builder) const override;
};

}  // namespace mpk
