#include "compiler/lower/combine.h"

#include "tasks/moe/combine/params.h"

namespace mpk {

void add_combine_operation(const Work& work, const CombineSource& source, TableBuilder& builder) {
  const Value& shape = builder.value(work.result);
  const Stored residual = builder.most_exact(work.residual);
  const int exact = builder.exact_output(work.result);
  const combine::Variant variant{source.input.type,   source.terms,      source.slices,
                                 source.weights.type, source.group_rows, columns_of(shape) % 8 != 0,
                                 residual.type,       shape.dtype,       exact != kNoBuffer};
  builder.add_operation({work.label,
                         {"combine", to_fields(variant)},
                         work.result,
                         {source.input.buffer, source.weights.buffer, source.counts,
                          residual.buffer, builder.stored(work.result).buffer, exact},
                         {source.slice_stride}});
  // A warp's worth, since each value reads many.
  builder.add_small_tasks(rows_of(shape), columns_of(shape), 32 * 8);
}

}  // namespace mpk
