#include "compiler/lower/combine.h"

#include "tasks/moe/combine/params.h"

namespace mpk {

void add_combine_operation(const Work& work, const CombineSource& source, TableBuilder& builder) {
  const Value& shape = builder.value(work.result);
  const Stored residual = builder.most_exact(work.residual);
  const int exact = builder.exact_output(work.result);
  const combine::Variant variant{.input = source.input.type,
                                 .terms = source.terms,
                                 .slices = source.slices,
                                 .weights = source.weights.type,
                                 .group_rows = source.group_rows,
                                 .unaligned = columns_of(shape) % 8 != 0,
                                 .residual = residual.type,
                                 .output = shape.dtype,
                                 .exact_output = exact != kNoBuffer};
  builder.add_operation({.label = work.label,
                         .variant = TaskVariant(variant),
                         .shape_of = work.result,
                         .operands = {{combine::kInput, source.input.buffer},
                                      {combine::kWeights, source.weights.buffer},
                                      {combine::kCounts, source.counts},
                                      {combine::kResidual, residual.buffer},
                                      {combine::kOutput, builder.stored(work.result).buffer},
                                      {combine::kExactOutput, exact}},
                         .scalars = {{combine::kSliceStride, source.slice_stride}}});
  // A warp's worth, since each value reads many.
  builder.add_small_tasks(rows_of(shape), columns_of(shape), 32 * 8);
}

}  // namespace mpk
