// output = input in another type: times its scales if it is narrow, or else over the output's.
#pragma once

#include "tasks/common/descriptor.h"
#include "tasks/formats/quantise.h"

namespace mpk::cast {

enum Operands { kInput, kOutput, kScales, kTensorScale, kGivenScales };
/// The first three are those of a ScaleIndex, for the scales that the task reads.
enum Scalars { kMatrixRows, kRowsPerScale, kColumnsPerScale, kRowsPerTensorScale };

constexpr int kWholeRow = -1;

struct Variant {
  DType input;
  DType output;
  DType scales;
  int finds;  ///< The values of a row for which it finds a scale, or 0 if it reads the scales.
  int tensor_scale;
  int unaligned;  ///< Rows are not whole, aligned groups of eight values.
  int copies;  ///< The scales that it finds are copies of kGivenScales, but for a group with a NaN.
};
MPK_FIELDS(Variant, input, output, scales, finds, tensor_scale, unaligned, copies);

MPK_HOST_DEVICE inline int scale_row(const int* scalars, int row) {
  return mpk::scale_row(row, scalars[kMatrixRows], scalars[kRowsPerScale]);
}

}  // namespace mpk::cast
