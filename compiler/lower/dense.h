// A product on the CUDA cores, with a mapping on each side of it.
#pragma once

#include "compiler/lower/formula.h"

namespace mpk {

/// result = epilogue of (prologue x weight^T)
struct DenseWork final : Work {
  ValueId weight = kNoValue;
  Mapping prologue;
  Mapping epilogue;  ///< Its kGiven is the product.

  [[nodiscard]] std::vector<ValueId> reads() const override;
  [[nodiscard]] std::vector<ValueId> added() const override;
  [[nodiscard]] bool takes_scratch() const override { return true; }
  [[nodiscard]] std::vector<int> merge_key() const override;
  void tile(std::span<const Work* const> wave, TableBuilder& builder) const override;
};

/// The work for a `linear` layer, if its weight is f32, or if taking in the mapping before it saves
/// time.
std::optional<DenseWork> dense_linear(const Layer& layer, const Lowering& lowering);

/// The work for a product that `mapping` reads, with the mapping as its epilogue, if that saves
/// time.
std::optional<DenseWork> as_epilogue(const Described& described, const Lowering& lowering);

}  // namespace mpk
