// A gated delta net, with its convolution before it and its gated norm after it.
//
// A head's matrix cannot be cut back, so it stays behind: it stands at a multiple of kChunk tokens,
// and a ring keeps the inputs that followed. A run starts from there, and works in whole chunks.
//
// Every task has all the live rows. Of the pairs of a sequence and a head, it takes those whose
// number is its tile's `slice`, modulo its `depth`.
#pragma once

#include "tasks/common/descriptor.h"

namespace mpk::delta {

enum Operands {
  kInput,
  kGate,
  kDecay,
  kStrength,
  kConvolution,
  kLogRate,
  kDecayBias,
  kGain,
  kPositions,
  kRowStarts,
  kSlots,
  kMatrices,
  kRecent,
  kOutput
};
enum Scalars { kSequenceRows, kSequences, kSlotCount, kEpsilon };
/// The parts of a head's input, in their order in the ring.
enum Part { kQueries, kKeys, kValues, kParts };
/// What follows them there. In the ring's first row, a positive mark says that the matrix stands at
/// an odd multiple of kChunk.
enum Extra { kDecayExtra, kStrengthExtra, kMarkExtra, kExtras = 8 };

constexpr int kChunk = 16;
constexpr int kTaps = 4;
/// Up to a chunk behind a short run's start, that run, and the convolution's history.
constexpr int kRingRows = kChunk - 1 + kChunk + kTaps - 1;
constexpr int kMaxHeadSize = 128;
constexpr int kMaxCopies = 3;
constexpr int kMaxPosition = 1 << 30;
constexpr float kUnitEpsilon = 1e-6F;  ///< Of the queries' and keys' norms.
constexpr int kStageBytes = 21 * 1024;

struct Variant {
  DType type;
  int key_heads, heads;
  int key_size, value_size;
  int copies;       ///< Pairs that follow each sequence's slot.
  int ragged_rows;  ///< The positions have row starts.
  int waits;        ///< An earlier task may write the positions, the slots or the state.

  [[nodiscard]] MPK_HOST_DEVICE constexpr int size(int part) const {
    return part == kValues ? value_size : key_size;
  }
  [[nodiscard]] MPK_HOST_DEVICE constexpr int ring_column(int part) const {
    return part == kParts ? 2 * key_size + value_size : part * key_size;
  }
  [[nodiscard]] MPK_HOST_DEVICE constexpr int input_column(int part, int head) const {
    return part * key_heads * key_size +
           (part == kValues ? head * value_size : head / (heads / key_heads) * key_size);
  }
  [[nodiscard]] MPK_HOST_DEVICE constexpr int input_width() const {
    return input_column(kValues, heads);
  }
};
MPK_FIELDS(Variant, type, key_heads, heads, key_size, value_size, copies, ragged_rows, waits);

/// One head's work on one sequence's rows. All but `row` and the slots are positions.
struct Run {
  int head;
  int row;         ///< The first.
  int start, end;  ///< A negative start skips the sequence, which has `end - start` rows.
  int slot;
  int source;          ///< The slot that holds what came before the start.
  int since, settles;  ///< Where the matrix stands before the run, and after it.
  int save_slots[kMaxCopies], save_at[kMaxCopies];

  /// Whether its own slot holds nothing of the sequence yet.
  [[nodiscard]] MPK_HOST_DEVICE bool is_new() const { return start == 0 || source != slot; }
  /// The first position that it puts in its own ring.
  [[nodiscard]] MPK_HOST_DEVICE int first_kept() const {
    return greater(settles - (kTaps - 1), is_new() ? 0 : start);
  }
  [[nodiscard]] MPK_HOST_DEVICE bool stores_at(int position) const {
    return position == settles && (settles != since || is_new());
  }
};

MPK_HOST_DEVICE inline char* ring_row(const Variant& v, const Descriptor& task, int slot, int head,
                                      int position) {
  return task.operands[kRecent].row((slot * v.heads + head) * kRingRows + position % kRingRows);
}

/// A part of the input at a position from `run.since - 3` on.
MPK_HOST_DEVICE inline const char* part_at(const Variant& v, const Descriptor& task, const Run& run,
                                           int position, int part) {
  if (position < run.start)
    return ring_row(v, task, run.source, run.head, position) + 2 * v.ring_column(part);
  return task.operands[kInput].row(run.row + position - run.start) +
         2 * v.input_column(part, run.head);
}

/// The same for its decay or its strength.
MPK_HOST_DEVICE inline const char* extra_at(const Variant& v, const Descriptor& task,
                                            const Run& run, int position, int extra) {
  if (position < run.start)
    return ring_row(v, task, run.source, run.head, position) + 2 * (v.ring_column(kParts) + extra);
  return task.operands[kDecay + extra].row(run.row + position - run.start) + 2 * run.head;
}

/// `memory` has `integer(operand, row)`, `number(address)` and `checked(index, count)`.
template <class Memory>
MPK_HOST_DEVICE Run find_run(const Variant& v, const Descriptor& task, int item,
                             const Memory& memory) {
  const int sequence = item / v.heads;
  const auto first_row = [&](int s) {
    if (s == task.scalars[kSequences]) return task.tile.rows;
    if (!v.ragged_rows || s == 0) return lesser(s * task.scalars[kSequenceRows], task.tile.rows);
    return lesser(greater(memory.integer(kRowStarts, s), 0), task.tile.rows);
  };
  Run run{.head = item % v.heads, .row = first_row(sequence)};
  const int rows = first_row(sequence + 1) - run.row;
  if (rows <= 0) return run;
  const int start = memory.integer(kPositions, sequence);
  run.start = start < 0 ? -1 : memory.checked(start, kMaxPosition);
  run.end = run.start + rows;
  if (start < 0) return run;

  const int entry = sequence * (1 + 2 * v.copies);
  run.source = run.slot = memory.checked(memory.integer(kSlots, entry), task.scalars[kSlotCount]);
  for (int i = 0; i < v.copies; ++i) {
    const i64 at = i64{memory.integer(kSlots, entry + 2 + 2 * i)} * kChunk;
    if (at <= 0 || at < run.start || at > run.end) continue;
    const int other =
        memory.checked(memory.integer(kSlots, entry + 1 + 2 * i), task.scalars[kSlotCount]);
    if (at == run.start) run.source = other;
    run.save_slots[i] = other;
    run.save_at[i] = at == run.start ? 0 : static_cast<int>(at);
  }
  const int chunk = run.start / kChunk;
  const bool is_odd = memory.number(ring_row(v, task, run.source, run.head, 0) +
                                    2 * (v.ring_column(kParts) + kMarkExtra)) > 0;
  run.since = kChunk * (chunk == 0 || is_odd == (chunk % 2 == 1) ? chunk : chunk - 1);
  run.settles = (rows > kChunk ? run.end : run.start) / kChunk * kChunk;
  return run;
}

}  // namespace mpk::delta
