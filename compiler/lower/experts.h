// The work before a grouped linear: choosing experts, and sorting rows by group.
#pragma once

#include "compiler/lower/builder.h"
#include "compiler/lower/work.h"
#include "tasks/moe/route/params.h"

namespace mpk {

/// result = the ids of each row's largest logits, and further their weights.
struct RouteWork final : Work {
  ValueId logits = kNoValue;
  ValueId expert_scales = kNoValue;
  float scale = 1;
  route::Variant variant{};

  [[nodiscard]] std::vector<ValueId> reads() const override { return {logits}; }
  void tile(std::span<const Work* const> wave, TableBuilder& builder) const override;
};

/// The `route` that chooses these labels, if it has no more tokens than that, or else null. A task
/// that reads its logits and chooses for itself saves a hand-off.
const RouteWork* route_behind(const Lowering& lowering, ValueId labels, int groups,
                              i64 most_tokens);

/// The schedule that sorts rows by these labels. Linears with the same labels share it.
ValueId schedule_for(Lowering& lowering, ValueId labels, int groups, const std::string& label);

}  // namespace mpk
