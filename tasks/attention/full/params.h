// Attention without a cache: output = softmax(query . keys x scale + mask) . values, in f32
//
// A row is one query of one head. Each operand is read through a walk (tasks/rowwise/formula),
// whose index counts the keys, so heads may lie in any order. A tile's k and depth are its keys.
#pragma once

#include "tasks/rowwise/formula/params.h"

namespace mpk::full {

enum Operands { kOutput, kQuery, kKey, kValue, kMask };
enum Scalars { kScale };

constexpr int kMaxHeadSize = 256;
/// Stands for the largest score of no keys. Unlike minus infinity, it can be subtracted.
constexpr float kLowest = -0x1.fffffep127F;

struct Variant {
  int head_size, value_size;
  /// If it is not 0, a row is query `row % causal_rows`, and sees no key with a larger index.
  int causal_rows;
  /// If it is not 0, the keys are split over tasks. Each writes its own softmax's result this many
  /// columns after the last one's, and at `log_column()` the logarithm of its denominator.
  int slice_stride;
  DType output;
  // `lanes` threads share a row, and `key_lanes` of them a key, in runs of `vector` columns.
  int lanes, key_lanes, vector;
  formula::Walk query, key, value, mask;  ///< The mask's type may be kAbsent.

  [[nodiscard]] MPK_HOST_DEVICE constexpr int chunks() const {
    return ceil_div(greater(head_size, value_size), key_lanes * vector);
  }
  [[nodiscard]] MPK_HOST_DEVICE constexpr int log_column() const { return round_up(value_size, 8); }
};
MPK_FIELDS(Variant, head_size, value_size, causal_rows, slice_stride, output, lanes, key_lanes,
           vector, query, key, value, mask);

}  // namespace mpk::full
