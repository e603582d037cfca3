// output row = the input's row of the same number, or of the number in a list
//
// A tile's columns are pieces of a row.
#pragma once

#include "tasks/common/base.h"

namespace mpk::copy {

enum Operands { kInput, kRows, kOutput };
enum Scalars { kInputRows };

struct Variant {
  int piece_bytes;  ///< 2, 4 or 16.
  int gathers;      ///< It has a list.
};
MPK_FIELDS(Variant, piece_bytes, gathers);

}  // namespace mpk::copy
