// Feeds each sequence's chosen tokens back, as far as its drafts were right, or ends the sequence
// with a negative position. One task has all the sequences.
#pragma once

#include "tasks/sampling/choose/params.h"

namespace mpk::advance {

enum Operands {
  kChosen,
  kTokens,
  kPositions,
  kLastPositions,
  kStopTokens,
  kDrafts,
  kLeastHits,
  kHistory,
  kSlots,
  kMarks,
  kOutput,
  kGoesOn
};
enum Scalars { kContext, kSlotCount, kVocabulary };

constexpr int kMaxStopTokens = 16;
constexpr int kMaxRows = 16;
/// The output of a row after a wrong draft, or after its sequence's end.
constexpr int kNoToken = -2;

struct Variant {
  int stop_tokens;  ///< Of each sequence.
  int rows;         ///< That each has chosen a token after.
  int draft_rows;   ///< Its latest token and its drafts, or 0.
  int counts_hits;  ///< The loop goes on only while this table suits the drafts' success.
  int history;
  int marks;
};
MPK_FIELDS(Variant, stop_tokens, rows, draft_rows, counts_hits, history, marks);

struct Outcome {
  bool goes_on;
  bool hit;  ///< Its last token was drafted, too.
};

/// Several rows are worth their cost with this many hits, and one row with fewer.
MPK_HOST_DEVICE constexpr bool suits(const Variant& v, int hits, int least_hits) {
  return (hits >= least_hits) == (v.rows > 1);
}

/// `memory` has `load(operand, row)`, `store(operand, row, value)` and `count(slot, token)`. All
/// loads come first, so that they take one trip to L2.
template <int MostRows, class Memory>
MPK_HOST_DEVICE Outcome advance_sequence(const Variant& v, const int* scalars, int sequence,
                                         const Memory& memory) {
  int position = memory.load(kPositions, sequence);
  const int last = memory.load(kLastPositions, sequence);
  const int slot = v.marks ? memory.load(kSlots, sequence) : -1;
  int tokens[MostRows] = {};
  u32 drafted = 0;
  u32 stops = 0;
  for (int r = 0; r < v.rows; ++r) {
    tokens[r] = memory.load(kChosen, sequence * v.rows + r);
    if (r + 1 < v.draft_rows)
      drafted |= tokens[r] == memory.load(kDrafts, sequence * v.draft_rows + r + 1) ? 1U << r : 0;
  }
  for (int i = 0; i < v.stop_tokens; ++i) {
    const int stop = memory.load(kStopTokens, sequence * v.stop_tokens + i);
    for (int r = 0; r < v.rows; ++r) stops |= tokens[r] == stop ? 1U << r : 0;
  }
  Outcome outcome{position >= 0, position >= 0};
  for (int r = 0; r < v.rows; ++r) {
    const int token = tokens[r];
    memory.store(kOutput, sequence * v.rows + r, outcome.hit ? token : kNoToken);
    if (!outcome.hit) continue;
    if (slot >= 0 && slot < scalars[kSlotCount] && token >= 0 && token < scalars[kVocabulary])
      memory.count(slot, token);
    outcome.goes_on = position < last && token >= 0 && (stops >> r & 1) == 0;
    outcome.hit = outcome.goes_on && (drafted >> r & 1) != 0;
    position = outcome.goes_on ? position + 1 : -1;
    memory.store(kPositions, sequence, position);
    if (outcome.goes_on) memory.store(kTokens, sequence, token);
    if (v.history && outcome.goes_on && position < scalars[kContext])
      memory.store(kHistory, sequence * scalars[kContext] + position, token);
  }
  return outcome;
}

}  // namespace mpk::advance
