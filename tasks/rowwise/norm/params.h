// output = input / sqrt(mean(input^2) + epsilon) * gain [+ bias], for whole rows. A centred
// input first loses its mean.
//
// It runs only where a reader does not fuse the norm. A linear does so only on a narrow worker, and
// as a rule only for a few rows: see LinearWork::of.
#pragma once

#include "tasks/common/base.h"

namespace mpk::norm {

enum Operands { kInput, kGain, kOutput, kBias };
enum Scalars { kEpsilon };

struct Variant {
  DType input;
  DType gain;
  DType output;
  int unaligned;  ///< Rows are not whole, aligned groups of eight values.
  int centred;
  DType bias;
  /// If it is not 0, a warp holds a whole row, in this many chunks of 16 bytes for each lane. The
  /// task then takes every `depth`th row of its tile from row `k` on, so that any live rows spread
  /// evenly.
  int held_chunks;
  int packed_output;  ///< It lies as a 16-bit weight does.
  int plus_one;       ///< It multiplies by 1 + gain.
};
MPK_FIELDS(Variant, input, gain, output, unaligned, centred, bias, held_chunks, packed_output,
           plus_one);

constexpr int kChunkColumns = 8 * 32;
constexpr int kMaxHeldChunks = 32;

constexpr bool can_hold_rows(const Variant& v, int columns) {
  return is_half(v.input) && is_half(v.gain) && !v.unaligned && !v.centred && v.bias == kAbsent &&
         columns <= kMaxHeldChunks * kChunkColumns;
}

}  // namespace mpk::norm
