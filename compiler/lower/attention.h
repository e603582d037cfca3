#pragma once

#include "compiler/lower/heads.h"

namespace mpk {

/// result = attention of [rotated] [normalised] queries and keys, which also extends the caches.
struct AttentionWork final : Work {
  /// Both have a gain or no norm, and they apply it and rotate alike.
  HeadsWork query, key;
  ValueId value = kNoValue;   ///< Without one, and a key, it only reads the caches.
  bool norms_values = false;  ///< As the keys, but with no gain.
  ValueId sinks = kNoValue;   ///< Only without gains.
  float scale = 0;            ///< Of the scores. 0 stands for the usual one.
  ValueId key_cache = kNoValue;
  ValueId value_cache = kNoValue;        ///< Without one, the key cache is FP8 and holds both.
  float key_scale = 1, value_scale = 1;  ///< Of an FP8 cache.
  ValueId positions = kNoValue, pages = kNoValue;
  int window = 0;
  bool causal = true, skips_first = false;

  [[nodiscard]] std::vector<ValueId> reads() const override {
    return present({query.input, key.input, value, key_cache, value_cache, positions, pages});
  }
  [[nodiscard]] i64 sharing_rows(std::span<const Value> values) const override;
  [[nodiscard]] int eager_tasks(std::span<const Value> values) const override;
  [[nodiscard]] int key_heads(std::span<const Value> values) const;
  void tile(std::span<const Work* const> wave, TableBuilder& builder) const override;
};

}  // namespace mpk
