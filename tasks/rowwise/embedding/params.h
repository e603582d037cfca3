// output row = the table's row with that id
//
// The table is packed as a linear's weight is, so a model that ties the two holds one copy.
#pragma once

#include "tasks/gemm/linear/lossless.h"

namespace mpk::embedding {

enum Operands { kIds, kTable, kOutput, kExactOutput };
enum Scalars { kTableRows };

struct Variant {
  DType table;
  DType output;
  int unaligned;       ///< Rows are not whole, aligned groups of eight values.
  int exact_output;    ///< Also writes the result in f32.
  int lossless_block;  ///< The values in a block of a lossless table, or 0.

  [[nodiscard]] MPK_HOST_DEVICE constexpr linear::Format format() const {
    return lossless_block == 0 ? linear::Format{} : linear::lossless::format_with(lossless_block);
  }
};
MPK_FIELDS(Variant, table, output, unaligned, exact_output, lossless_block);

}  // namespace mpk::embedding
