#pragma once

#include "compiler/lower/builder.h"
#include "compiler/lower/work.h"
#include "tasks/rowwise/pointwise/params.h"

namespace mpk {

/// How a pointwise operation multiplies.
struct Factors {
  pointwise::Gates gate = pointwise::kSilu;
  bool one_up_row = false;
  float constant = 1;
};

/// result = input, or gate(input) x up; times a constant; plus the residual.
struct PointwiseWork final : Work {
  ValueId input = kNoValue;
  ValueId up = kNoValue;
  int up_column = 0;
  Factors factors;

  [[nodiscard]] std::vector<ValueId> reads() const override;
  void tile(std::span<const Work* const> wave, TableBuilder& builder) const override;
};

/// What a pointwise operation reads, besides the residual.
struct PointwiseSource {
  Stored input;
  int slices = 1;
  int slice_stride = 0;
  int bias = kNoBuffer;
  Stored up;
  int up_column = 0;
  Factors factors;
};

/// Adds the operation that turns `source` and the residual of `work` into its result.
void add_pointwise_operation(const Work& work, const PointwiseSource& source,
                             TableBuilder& builder);

}  // namespace mpk
