// output = the id of each row's largest logit, or a seeded draw from their softmax
//
// A draw is the largest logit after adding Gumbel noise, so it needs no running sum and no order.
// The first phase sums up segments of a row, on many SMs; a tile's columns are segments. The second
// picks from those, and reads again only the segments that top-k, top-p and min-p can reach.
//
// Where penalties or a mask change a row, the first phase stores the changed logits after the row's
// segments, and both read those.
#pragma once

#include "tasks/pipeline/config.h"

namespace mpk::choose {

enum Operands {
  kLogits,
  kTemperature,
  kTopK,
  kTopP,
  kSeed,
  kPositions,
  kRowStarts,
  kMinP,
  kPenalties,
  kSlots,
  kMarks,
  kMask,
  kSegments,
  kOutput,
  kDrafts = kRowStarts,  ///< Ragged rows have no penalties.
  kIdOffsets = kMask,    ///< Columns that are not ids have no mask.
};
enum Scalars { kWidth, kSegmentWidth, kSequenceRows, kSequences, kSlotCount, kFallback };

/// The usual fallback: the result for a row with a NaN, with +inf, or with nothing above -inf.
constexpr int kNoChoice = -1;
/// The second phase gives each thread one segment.
constexpr int kMaxSegments = kMathThreads;
constexpr int kMaxLaneValues = 24;
constexpr int kScratchBytes = kMaxSegments * 4 + 2 * kMathWarps * 32;

struct Variant {
  DType type;
  int lane_values;  ///< That a lane loads in one trip to L2.
  int samples;
  int picks;        ///< The second phase.
  int ragged_rows;  ///< The positions have row starts.
  int waits;        ///< An earlier task writes a setting, so those too are read after the event.
  int min_p;
  int penalises;
  int masks;
  /// If it is not 0, each sequence has this many rows, and the penalties of each count the drafts
  /// up to its own. The chosen ids are then not counted.
  int draft_rows;
  int offsets_ids;  ///< A column stands for the id that is its offset further on.
};
MPK_FIELDS(Variant, type, lane_values, samples, picks, ragged_rows, waits, min_p, penalises, masks,
           draft_rows, offsets_ids);

/// A slot of the marks has two rows with an entry for each id.
enum MarkRow {
  kBiasRow,
  kCountRow,  ///< Above 0 for an id that was seen. Its whole part is how often it was chosen.
  kMarkRows
};

struct Penalties {
  float repetition = 1, presence = 0, frequency = 0;

  [[nodiscard]] MPK_HOST_DEVICE float apply(float logit, float bias, float count) const {
    logit += bias;
    if (count > 0) logit = logit < 0 ? logit * repetition : logit / repetition;
    return count >= 1 ? logit - presence - frequency * static_cast<float>(static_cast<int>(count))
                      : logit;
  }
};

/// The highest score, and of equal ones the lowest id.
struct Best {
  float score;
  int id;

  MPK_HOST_DEVICE void offer(Best other) {
    if (other.score > score || (other.score == score && other.id < id)) *this = other;
  }
};

struct alignas(16) Segment {
  float largest;  ///< +inf stands for NaN too.
  float mass;     ///< The sum of exp((logit - largest) / temperature).
  Best best;
};

/// Where a row's changed logits start, after its segments.
constexpr int kChangedOffset = kMaxSegments * sizeof(Segment);

/// An offset is an f32, since weights are floats. One that an f32 cannot count to is taken as 0.
MPK_HOST_DEVICE constexpr int offset_id(int column, float offset) {
  return column + (offset > -0x1p24F && offset < 0x1p24F ? static_cast<int>(offset) : 0);
}

/// The random bits behind the noise of one id, at one position of one seed's sequence.
MPK_HOST_DEVICE constexpr u32 noise_bits(int seed, int position, int id) {
  const u64 stream = random_bits(u64{static_cast<u32>(seed)} << 32 | static_cast<u32>(position), 0);
  return static_cast<u32>(random_bits(stream, id) >> 32);
}

}  // namespace mpk::choose
