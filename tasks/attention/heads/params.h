// output = [rotation of] [rmsnorm of] each head of the input
//
// It runs only where attention could not absorb these. A tile's columns are heads.
#pragma once

#include "tasks/common/base.h"

namespace mpk::heads {

enum Operands { kInput, kGain, kPositions, kRowStarts, kFrequencies, kOutput };
enum Scalars { kHeadSize, kEpsilon, kSequenceRows, kSequences };

/// Values i and i + size / 2 of a head turn together, by position x frequency i. The table holds
/// size / 2 frequencies in f32, and then the length that every pair is scaled by.
MPK_HOST_DEVICE constexpr int table_floats(int head_size) { return head_size / 2 + 1; }

struct Variant {
  DType input;
  DType gain;
  int rope;
  int ragged_rows;  ///< The positions have row starts.
  DType output;
};
MPK_FIELDS(Variant, input, gain, rope, ragged_rows, output);

}  // namespace mpk::heads
