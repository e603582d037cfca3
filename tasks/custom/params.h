// A function of the user's own, called once for each part of each row of its first output.
//
// A tile's columns are parts. The operands are the op's inputs, its state and its outputs, and the
// scalars are its numbers.
#pragma once

#include "tasks/common/descriptor.h"

namespace mpk::custom {

constexpr int kSharedFloats = 1024;

/// A tensor as the function sees it. In memory each integer has a row of its own.
struct Matrix {
  DType type;
  int rows, columns;
};
MPK_FIELDS(Matrix, type, rows, columns);

struct Variant {
  int op;  ///< Among the graph's own.
  int parts;
  int row_step;  ///< The rows of a tile that make one row of the first output.
  int inputs;    ///< The tensors after these are written.
  int tensors;
  int numbers;
  Matrix tensor[kMaxOperands];
};
MPK_FIELDS(Variant, op, parts, row_step, inputs, tensors, numbers, tensor);

}  // namespace mpk::custom
