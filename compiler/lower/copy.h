#pragma once

#include "compiler/lower/work.h"
#include "tasks/rowwise/copy/params.h"

namespace mpk {

/// result = rows of the input, as `form` chooses them
struct CopyWork final : Work {
  copy::Form form = copy::kWhole;
  ValueId input = kNoValue;
  ValueId other = kNoValue;  ///< The list of rows, or the tensor to join.

  [[nodiscard]] std::vector<ValueId> reads() const override { return present({input, other}); }
  void tile(std::span<const Work* const> wave, TableBuilder& builder) const override;
};

/// The most bytes that a thread can copy at once from rows of this tensor.
int piece_bytes_of(const TensorInfo& tensor);

/// result = each item of the input plus `added`, and then the same item of `other`, or `fill`
struct IntegersWork final : Work {
  ValueId input = kNoValue;
  ValueId other = kNoValue;
  int fill = 0, added = 0;

  [[nodiscard]] std::vector<ValueId> reads() const override { return present({input, other}); }
  void tile(std::span<const Work* const> wave, TableBuilder& builder) const override;
};

}  // namespace mpk
