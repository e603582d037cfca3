// output row = the table's row with that id
//
// The table is packed as a linear's weight is, so a model that ties the two holds one copy.
#pragma once

#include "tasks/common/base.h"

namespace mpk::embedding {

enum Operands { kIds, kTable, kOutput, kExactOutput };
enum Scalars { kTableRows };

struct Variant {
  DType table;
  DType output;
  int unaligned;     ///< Rows are not whole, aligned groups of eight values.
  int exact_output;  ///< Also writes the result in f32.
};
MPK_FIELDS(Variant, table, output, unaligned, exact_output);

}  // namespace mpk::embedding
