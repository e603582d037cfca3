// output = [rotation of] [rmsnorm of] each head of the input
//
// It runs only where attention could not absorb these. A tile's columns are heads.
#pragma once

#include "tasks/common/base.h"

namespace mpk::heads {

enum Operands { kInput, kGain, kPositions, kRowStarts, kFrequencies, kOutput };
enum Scalars { kHeadSize, kEpsilon, kSequenceRows, kSequences, kRotarySize };

/// The first `size` values of a head turn: i and i + size / 2 together, by position x frequency i.
/// The table holds size / 2 frequencies in f32, and then the length that every pair is scaled by.
MPK_HOST_DEVICE constexpr int table_floats(int size) { return size / 2 + 1; }

struct Variant {
  DType input;
  DType gain;
  int rope;
  int ragged_rows;  ///< The positions have row starts.
  DType output;
  int bare_norm;  ///< It normalises although it has no gain.
  int partial;    ///< Only the first kRotarySize values turn.
  int plus_one;   ///< It multiplies by 1 + gain.

  [[nodiscard]] MPK_HOST_DEVICE constexpr bool norms() const {
    return gain != kAbsent || bare_norm;
  }
};
MPK_FIELDS(Variant, input, gain, rope, ragged_rows, output, bare_norm, partial, plus_one);

}  // namespace mpk::heads
