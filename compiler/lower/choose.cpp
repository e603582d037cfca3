#include "compiler/lower/choose.h"

#include <algorithm>

#include "compiler/lower/builder.h"
#include "compiler/lower/cost.h"

namespace mpk {

void ChooseWork::tile(std::span<const Work* const> /*wave*/, TableBuilder& builder) const {
  using namespace choose;
  const Value& shape = builder.value(logits);
  const auto rows = static_cast<int>(rows_of(shape));
  const auto width = static_cast<int>(columns_of(shape));
  const int segment_width = round_up(ceil_div(width, kMaxSegments), 32);
  const int segments = ceil_div(width, segment_width);
  const bool samples = temperature != kNoValue;
  const ValueId starts = samples ? builder.value(positions).row_starts : kNoValue;
  const auto is_written = [&](ValueId id) { return !builder.value(id).is_settled(); };
  Variant variant{
      .type = shape.dtype,
      .lane_values = lesser(segment_width / 32, kMaxLaneValues),
      .samples = samples,
      .ragged_rows = starts != kNoValue,
      .waits = std::ranges::any_of(
          present({temperature, top_k, top_p, seed, positions, min_p, slots}), is_written),
      .min_p = min_p != kNoValue,
      .penalises = marks != kNoValue,
      .masks = mask != kNoValue,
      .draft_rows = drafts == kNoValue ? 0 : sequence_rows(shape, builder.value(positions)),
      .offsets_ids = id_offsets != kNoValue};
  const i64 row_bytes = variant.penalises || variant.masks
                            ? kChangedOffset + i64{width} * 4
                            : segments * static_cast<i64>(sizeof(Segment));
  const auto buffer = [&](ValueId id) { return builder.stored(id).buffer; };
  OperationSpec operation{
      .label = label,
      .variant = TaskVariant(variant),
      .shape_of = result,
      .operands = {{kLogits, buffer(logits)},
                   {kTemperature, buffer(temperature)},
                   {kTopK, buffer(top_k)},
                   {kTopP, buffer(top_p)},
                   {kSeed, buffer(seed)},
                   {kPositions, buffer(positions)},
                   {kRowStarts, buffer(drafts == kNoValue ? starts : drafts)},
                   {kMinP, buffer(min_p)},
                   {kPenalties, buffer(penalties)},
                   {kSlots, buffer(slots)},
                   {kMarks, buffer(marks)},
                   {kMask, buffer(variant.offsets_ids ? id_offsets : mask)},
                   {kSegments, builder.temporary(rows, row_bytes)}},
      .scalars = {{kWidth, width},
                  {kSegmentWidth, segment_width},
                  {kSequenceRows, samples ? sequence_rows(shape, builder.value(positions)) : 1},
                  {kSequences, samples ? rows_of(builder.value(positions)) : 1},
                  {kSlotCount, variant.penalises ? builder.value(marks).shape.front() : 0},
                  {kFallback, fallback}},
      .writes_value = false};
  builder.add_operation(operation);
  builder.add_small_tasks(rows, segments, kMathWarps);

  variant.picks = true;
  operation.variant = TaskVariant(variant);
  operation.operands[kOutput] = buffer(result);
  operation.writes_value = true;
  builder.add_operation(operation);
  for (int row = 0; row < rows; ++row) builder.add_task({row, 1, 0, segments}, cost::kTaskNs);
}

}  // namespace mpk
