// Feeds each sequence's chosen token back as its next input, or ends the sequence with a negative
// position. One task has all the sequences, a row for each.
#pragma once

#include "tasks/common/base.h"

namespace mpk::advance {

enum Operands { kChosen, kTokens, kPositions, kLastPositions, kStopTokens, kOutput, kGoesOn };

constexpr int kMaxStopTokens = 16;
/// The output of a sequence that had ended before this step.
constexpr int kNoToken = -2;

struct Variant {
  int stop_tokens;  ///< Of each sequence.
};
MPK_FIELDS(Variant, stop_tokens);

/// Returns whether the sequence goes on. `load(operand, row)` and `store(operand, row, value)` move
/// integers. All loads come first, so that they take one trip to L2.
template <class Load, class Store>
MPK_HOST_DEVICE bool advance_row(const Variant& v, int row, Load load, Store store) {
  const int token = load(kChosen, row);
  const int position = load(kPositions, row);
  bool goes_on = position < load(kLastPositions, row);
  for (int i = 0; i < v.stop_tokens; ++i)
    goes_on &= token != load(kStopTokens, row * v.stop_tokens + i);
  goes_on &= position >= 0 && token >= 0;
  store(kOutput, row, position < 0 ? kNoToken : token);
  if (goes_on) store(kTokens, row, token);
  if (position >= 0) store(kPositions, row, goes_on ? position + 1 : -1);
  return goes_on;
}

}  // namespace mpk::advance
