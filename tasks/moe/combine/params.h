// output row r = the [weighted] sum of the input's rows from r x terms on [+ residual]
//
// An input row may be slices to add, so this also ends a grouped linear's split reduction.
#pragma once

#include "tasks/common/base.h"

namespace mpk::combine {

enum Operands { kInput, kWeights, kCounts, kResidual, kOutput, kExactOutput };
enum Scalars { kSliceStride };

struct Variant {
  DType input;
  int terms;
  int slices;
  DType weights;
  int group_rows;  ///< If it is not 0, only the counted rows of each such group are written.
  int unaligned;   ///< Rows are not whole, aligned groups of eight values.
  DType residual;
  DType output;
  int exact_output;  ///< Also writes the result in f32.
  int polls;         ///< All its operands are mailboxes.
};
MPK_FIELDS(Variant, input, terms, slices, weights, group_rows, unaligned, residual, output,
           exact_output, polls);

}  // namespace mpk::combine
