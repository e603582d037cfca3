// output row = a row of the input, which the same row of another tensor may follow
//
// A tile's columns are pieces of a row.
#pragma once

#include "tasks/common/base.h"

namespace mpk::copy {

enum Operands { kInput, kRows, kOutput, kOther = kRows };
enum Scalars {
  kInputRows,
  kItemRows,     ///< A slice takes, of each this many rows,
  kFirstRow,     ///< from this one on,
  kTakenRows,    ///< this many.
  kInputPieces,  ///< After which the other tensor's start.
};

enum Form { kWhole, kListed, kSliced, kJoined };

struct Variant {
  int piece_bytes;  ///< 2, 4 or 16.
  int form;
};
MPK_FIELDS(Variant, piece_bytes, form);

/// The input's row for a row of a slice.
MPK_HOST_DEVICE constexpr int sliced_row(const int* scalars, int row) {
  return row / scalars[kTakenRows] * scalars[kItemRows] + scalars[kFirstRow] +
         row % scalars[kTakenRows];
}

}  // namespace mpk::copy
