// The work around a grouped linear: choosing experts, sorting rows by group, and adding up.
#pragma once

#include "compiler/work/builder.h"
#include "compiler/work/work.h"
#include "tasks/combine/params.h"
#include "tasks/route/params.h"

namespace mpk {

/// result = the ids of each row's largest logits, and further their weights.
struct RouteWork final : Work {
  ValueId logits = kNoValue;
  route::Variant variant{};

  [[nodiscard]] std::vector<ValueId> reads() const override { return {logits}; }
  void tile(std::span<const Work* const> wave, TableBuilder& builder) const override;
};

/// The schedule that sorts rows by these labels. Linears with the same labels share it.
ValueId schedule_for(Lowering& lowering, ValueId labels, int groups, const std::string& label);

/// result = the weighted sum of each run of the input's rows, plus the residual.
struct CombineWork final : Work {
  ValueId input = kNoValue;
  ValueId weights = kNoValue;

  [[nodiscard]] std::vector<ValueId> reads() const override { return {input, weights}; }
  void tile(std::span<const Work* const> wave, TableBuilder& builder) const override;
};

/// What a combining step reads, besides the residual.
struct CombineSource {
  Stored input, weights;
  int terms = 1;
  int slices = 1, slice_stride = 0;
  int counts = kNoBuffer, group_rows = 0;
};

void add_combine_step(const Work& work, const CombineSource& source, TableBuilder& builder);

}  // namespace mpk
