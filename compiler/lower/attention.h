#pragma once

#include "compiler/lower/heads.h"

namespace mpk {

/// result = attention of [rotated] [normalised] queries and keys, which also extends the caches.
struct AttentionWork final : Work {
  /// Both have a gain or neither, and they rotate alike.
  HeadsWork query, key;
  ValueId value = kNoValue;
  ValueId key_cache = kNoValue, value_cache = kNoValue;
  ValueId positions = kNoValue, pages = kNoValue;
  int window = 0;
  bool causal = true, skips_first = false;

  [[nodiscard]] std::vector<ValueId> reads() const override {
    return {query.input, key.input, value, key_cache, value_cache, positions, pages};
  }
  [[nodiscard]] i64 sharing_rows(std::span<const Value> values) const override;
  void tile(std::span<const Work* const> wave, TableBuilder& builder) const override;
};

}  // namespace mpk
