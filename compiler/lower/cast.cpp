#include "compiler/lower/cast.h"

#include "compiler/lower/builder.h"
#include "compiler/lower/cost.h"
#include "runtime/io/scaled.h"
#include "tasks/rowwise/cast/params.h"

namespace mpk {

void CastWork::tile(std::span<const Work* const> /*wave*/, TableBuilder& builder) const {
  const Value& to = builder.value(result);
  const Value& scaled = to.scales != kNoValue ? to : builder.value(input);
  const auto index_of = [&](ValueId id) {
    return ScaleIndex(to.shape, id == kNoValue ? Shape{1} : builder.value(id).shape);
  };
  const bool copies = given_scales != kNoValue && !extra_results.empty();
  const ScaleIndex index = index_of(copies ? given_scales : scaled.scales);
  const Stored in = builder.stored(input);
  const Stored scales = builder.stored(scaled.scales);
  const auto rows = static_cast<int>(rows_of(to));
  const auto columns = static_cast<int>(columns_of(to));
  const auto group = static_cast<int>(index.columns);
  cast::Variant variant{.input = in.type,
                        .output = to.dtype,
                        .scales = scales.type,
                        .tensor_scale = scaled.tensor_scale != kNoValue,
                        .unaligned = columns % 8 != 0,
                        .copies = copies};
  if (!extra_results.empty()) variant.finds = index.per_row == 1 ? cast::kWholeRow : group;
  builder.add_operation(
      {.label = label,
       .variant = TaskVariant(variant),
       .shape_of = result,
       .operands = {{cast::kInput, in.buffer},
                    {cast::kOutput, builder.stored(result).buffer},
                    {cast::kScales, scales.buffer},
                    {cast::kTensorScale, builder.stored(scaled.tensor_scale).buffer},
                    {cast::kGivenScales, builder.stored(copies ? given_scales : kNoValue).buffer}},
       .scalars = {{cast::kMatrixRows, index.matrix_rows},
                   {cast::kRowsPerScale, index.rows},
                   {cast::kColumnsPerScale, group},
                   {cast::kRowsPerTensorScale, index_of(scaled.tensor_scale).rows}}});
  if (variant.finds != cast::kWholeRow) {
    builder.add_small_tasks(rows, columns, kMathThreads * 8);
    return;
  }
  const int step = lesser(ceil_div(rows, builder.machine().workers), 64);
  for (int row = 0; row < rows; row += step) {
    builder.add_task({row, lesser(step, rows - row), 0, columns},
                     step * (cost::kTaskNs + 5 * columns / cost::kL2BytesPerNs));
  }
}

}  // namespace mpk
