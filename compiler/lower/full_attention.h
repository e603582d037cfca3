// Attention without a cache.
#pragma once

#include "compiler/lower/work.h"
#include "tasks/attention/full/params.h"

namespace mpk {

struct FullAttention {
  Shape shape;  ///< Of the result: [..., queries, value size].
  int head_size = 0;
  bool causal = false;
  double scale = 1;
  /// Of the query, the key, the value and any mask, over the result's rows. Keys are their index.
  std::vector<View> views;

  [[nodiscard]] i64 rows() const { return rows_of({.shape = shape}); }
  [[nodiscard]] i64 keys() const { return views[1].indexed.size; }
  [[nodiscard]] i64 columns(size_t view) const {
    return view < 2 ? head_size : view == 2 ? shape.back() : 1;
  }
};

void emit_full_attention(const Layer& layer, const FullAttention& attention, Lowering& lowering);

}  // namespace mpk
