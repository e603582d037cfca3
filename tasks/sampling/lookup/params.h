// Drafts a sequence's next tokens: those that followed its latest ones when they last occurred.
//
// A task has one sequence. Its rows are the sequence's latest token, and then the drafts.
#pragma once

#include "tasks/pipeline/config.h"

namespace mpk::lookup {

enum Operands { kTokens, kPositions, kHistory, kOutput };
enum Scalars { kContext };

/// Of the latest tokens, that a match must have, and that count.
constexpr int kShortestMatch = 2;
constexpr int kLongestMatch = 8;
constexpr int kMaxRows = 32;
constexpr int kPlaceBits = 24;

struct Variant {
  int rows;  ///< Of each sequence.
};
MPK_FIELDS(Variant, rows);

/// Larger for a longer match of the tokens up to `position`, and then for a later one. It is 0 for
/// none. The match ends at `end`, whose token is the latest. `token_at` gives any earlier one.
template <class TokenAt>
MPK_HOST_DEVICE int rank_of(int end, int position, TokenAt token_at) {
  int length = 1;
  for (int back = 1; back < kLongestMatch; ++back)
    length +=
        length == back && back <= end && token_at(end - back) == token_at(position - back) ? 1 : 0;
  return length < kShortestMatch ? 0 : length << kPlaceBits | end;
}

/// Where the token lies that is drafted `ahead` of `position`. A match that runs into the present
/// repeats, and without one the latest token does.
MPK_HOST_DEVICE constexpr int source_of(int rank, int position, int ahead) {
  if (rank == 0 || ahead == 0) return position;
  const int end = rank % (1 << kPlaceBits);
  return end + 1 + (ahead - 1) % (position - end);
}

/// The rank of the best match, by a plain search.
template <class TokenAt>
int best_rank(int position, TokenAt token_at) {
  const int latest = token_at(position);
  int best = 0;
  for (int end = 0; end < position; ++end) {
    if (token_at(end) == latest) best = greater(best, rank_of(end, position, token_at));
  }
  return best;
}

}  // namespace mpk::lookup
