// output row = a row of the input, which the same row of another tensor may follow
//
// A tile's columns are pieces of a row.
#pragma once

#include "tasks/common/base.h"

namespace mpk::copy {

enum Operands { kInput, kRows, kOutput, kOther = kRows };
enum Scalars {
  kInputRows,
  kInputPieces,  ///< After which the other tensor's start.
};

enum Form { kWhole, kListed, kJoined };

struct Variant {
  int piece_bytes;  ///< 2, 4 or 16.
  int form;
};
MPK_FIELDS(Variant, piece_bytes, form);

}  // namespace mpk::copy
