#include "compiler/lower/copy.h"

#include "compiler/lower/builder.h"
#include "tasks/rowwise/integers/params.h"

namespace mpk {

int piece_bytes_of(const TensorInfo& tensor) {
  return row_bytes(tensor) % 16 == 0 ? 16 : size_of(tensor.dtype);
}

void CopyWork::tile(std::span<const Work* const> /*wave*/, TableBuilder& builder) const {
  const Value& from = builder.value(input);
  const Value& to = builder.value(result);
  const copy::Variant variant{.piece_bytes = lesser(piece_bytes_of(from), piece_bytes_of(to)),
                              .form = form};
  builder.add_operation({.label = label,
                         .variant = TaskVariant(variant),
                         .shape_of = result,
                         .operands = {{copy::kInput, builder.stored(input).buffer},
                                      {copy::kOther, builder.stored(other).buffer},
                                      {copy::kOutput, builder.stored(result).buffer}},
                         .scalars = {{copy::kInputRows, rows_of(from)},
                                     {copy::kInputPieces, row_bytes(from) / variant.piece_bytes}}});
  builder.add_small_tasks(rows_of(to), row_bytes(to) / variant.piece_bytes, kMathThreads);
}

void IntegersWork::tile(std::span<const Work* const> /*wave*/, TableBuilder& builder) const {
  const Value& to = builder.value(result);
  const i64 items = to.shape.front();
  builder.add_operation({.label = label,
                         .variant = TaskVariant(integers::Variant{.joins = other != kNoValue}),
                         .shape_of = result,
                         .operands = {{integers::kInput, builder.stored(input).buffer},
                                      {integers::kOther, builder.stored(other).buffer},
                                      {integers::kOutput, builder.stored(result).buffer}},
                         .scalars = {{integers::kInputRows, rows_of(builder.value(input)) / items},
                                     {integers::kItemRows, rows_of(to) / items},
                                     {integers::kFill, fill},
                                     {integers::kAdded, added}}});
  builder.add_small_tasks(rows_of(to), 1, kMathThreads);
}

}  // namespace mpk
