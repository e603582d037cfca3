// Which sequence a row belongs to. The sequences take the rows in order: in equal runs, or, if they
// are ragged, each from its entry of the row starts on.
#pragma once

#include "tasks/common/base.h"

namespace mpk {

struct SequenceRow {
  int sequence;
  int offset;  ///< From the sequence's first row.

  /// `start(s)` loads a row start. Whatever those hold, the sequence is one that exists.
  template <class Start>
  static MPK_HOST_DEVICE SequenceRow of(int row, bool ragged, int sequence_rows, int sequences,
                                        Start start) {
    if (!ragged) return {row / sequence_rows, row % sequence_rows};
    SequenceRow found{0, row};
    for (int end = sequences; found.sequence + 1 < end;) {
      const int middle = (found.sequence + end) / 2;
      const int first = start(middle);
      if (first >= 0 && first <= row) {
        found = {middle, row - first};
      } else {
        end = middle;
      }
    }
    return found;
  }
};

}  // namespace mpk
