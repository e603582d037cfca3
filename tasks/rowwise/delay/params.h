// output row = the input's row one position earlier in its sequence
//
// The rows also go into a paged cache, where a sequence's first row finds the one before it. A
// tile's columns are pieces of a row.
#pragma once

#include "tasks/attention/paged/params.h"
#include "tasks/common/descriptor.h"
#include "tasks/common/sequences.h"

namespace mpk::delay {

enum Operands { kInput, kPositions, kRowStarts, kPages, kCache, kOutput };
enum Scalars { kSequenceRows, kSequences, kTablePages, kPoolPages };

struct Variant {
  int piece_bytes;  ///< 2, 4 or 16.
  int ragged_rows;  ///< The positions have row starts.
};
MPK_FIELDS(Variant, piece_bytes, ragged_rows);

struct Places {
  char* own;           ///< In the cache. Null for a sequence that is skipped.
  const char* before;  ///< Without an earlier row, the row itself.
};

/// `load(operand, row)` gives an integer, and `checked(index, count)` one that is in range.
template <class Load, class Checked>
MPK_HOST_DEVICE Places places_of(const Variant& v, const Descriptor& task, int row, Load load,
                                 Checked checked) {
  using attention::kPageTokens;
  const SequenceRow at =
      SequenceRow::of(row, v.ragged_rows, task.scalars[kSequenceRows], task.scalars[kSequences],
                      [&](int s) { return load(kRowStarts, s); });
  const int start = load(kPositions, at.sequence);
  if (start < 0) return {nullptr, task.operands[kInput].row(row)};
  const int room = task.scalars[kTablePages] * kPageTokens;
  const int position = checked(checked(start, room) + at.offset, room);
  const auto in_cache = [&](int token) {
    const int page = load(kPages, at.sequence * task.scalars[kTablePages] + token / kPageTokens);
    return task.operands[kCache].row(checked(page, task.scalars[kPoolPages]) * kPageTokens +
                                     token % kPageTokens);
  };
  return {in_cache(position), at.offset == 0 && position > 0
                                  ? in_cache(position - 1)
                                  : task.operands[kInput].row(row - lesser(at.offset, 1))};
}

}  // namespace mpk::delay
