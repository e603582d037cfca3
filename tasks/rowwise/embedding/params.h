// output row = the table's row with that id
//
// The table is packed as a linear's weight is, so a model that ties the two holds one copy.
#pragma once

#include "tasks/common/base.h"

namespace mpk::embedding {

enum Operands { kIds, kTable, kOutput };
enum Scalars { kTableRows };

struct Variant {
  DType table;
  DType output;
  int unaligned;  ///< Rows are not whole, aligned groups of eight values.
};
MPK_FIELDS(Variant, table, output, unaligned);

}  // namespace mpk::embedding
