#include "compiler/lower/choose.h"

#include "compiler/lower/builder.h"
#include "compiler/lower/cost.h"
#include "tasks/sampling/choose/params.h"

namespace mpk {

void ChooseWork::tile(std::span<const Work* const> /*wave*/, TableBuilder& builder) const {
  using namespace choose;
  const Value& shape = builder.value(logits);
  const auto rows = static_cast<int>(rows_of(shape));
  const auto width = static_cast<int>(columns_of(shape));
  const int segment_width = round_up(ceil_div(width, kMaxSegments), 32);
  const int segments = ceil_div(width, segment_width);
  const bool samples = temperature != kNoValue;
  choose::Variant variant{shape.dtype, lesser(segment_width / 32, kMaxLaneValues), samples, false};
  OperationSpec operation{.label = label,
                          .variant = {"choose", to_fields(variant)},
                          .shape_of = result,
                          .scalars = {width, segment_width,
                                      samples ? sequence_rows(shape, builder.value(positions)) : 1},
                          .writes_value = false};
  for (const ValueId id : {logits, temperature, top_k, top_p, seed, positions}) {
    operation.operands.push_back(builder.stored(id).buffer);
  }
  operation.operands.push_back(
      builder.temporary(rows, segments * static_cast<i64>(sizeof(Segment))));
  builder.add_operation(operation);
  builder.add_small_tasks(rows, segments, kMathWarps);

  variant.picks = true;
  operation.variant.fields = to_fields(variant);
  operation.operands.push_back(builder.stored(result).buffer);
  operation.writes_value = true;
  builder.add_operation(operation);
  for (int row = 0; row < rows; ++row) builder.add_task({row, 1, 0, segments}, cost::kTaskNs);
}

}  // namespace mpk
