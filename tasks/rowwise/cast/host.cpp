#include <algorithm>

#include "tasks/formats/numbers.h"
#include "tasks/rowwise/cast/params.h"
#include "tasks/task_type.h"

namespace mpk::cast {
namespace {

bool accepts(const Variant& v, const Tile& tile, std::span<const int> scalars) {
  const auto is_number = [](DType type) { return is_float(type) || is_narrow(type); };
  const bool groups = v.finds == 16 || v.finds == 32 || v.finds == 128;
  const bool finds =
      is_narrow(v.output) && v.scales != kAbsent &&
      (groups ? tile.column % v.finds == 0 : v.finds == kWholeRow && tile.column == 0);
  return is_number(v.input) && is_number(v.output) &&
         (v.scales == kAbsent || (is_number(v.scales) && bits_of(v.scales) >= 8)) &&
         (v.finds == 0 ? !v.copies : finds) && tile.column % 8 == 0 &&
         (v.unaligned || tile.columns % 8 == 0) &&
         i64{tile.rows} * (tile.columns + 128) <= 1 << 30 &&
         std::ranges::all_of(scalars.first(kRowsPerTensorScale + 1),
                             [](int size) { return size > 0 && size < 1 << 30; });
}

Footprint footprint(const Variant& v) {
  return {.scratch_bytes = v.finds == kWholeRow ? 2 * kMathWarps * 4 : 0};
}

std::vector<Access> accesses(const Variant& v, const Tile& tile, std::span<const int> scalars) {
  const i64 end = i64{tile.column} + tile.columns;
  const int last = tile.row + tile.rows - 1;
  std::vector<Access> all{
      tile_access(kInput, false, v.input, tile, tile.column, end,
                  !v.unaligned && !is_narrow(v.input)),
      tile_access(kOutput, true, v.output, tile, tile.column, end, !v.unaligned)};
  if (is_narrow(v.output) && !v.unaligned) all.back().alignment = 2;
  const auto add_scales = [&](int operand, bool write, const Tile& rows, i64 step) {
    all.push_back(tile_access(operand, write, v.scales, rows, tile.column / step,
                              ceil_div(end, step), false));
  };
  if (v.finds != 0)
    add_scales(kScales, true, tile, v.finds == kWholeRow ? greater(end, 1) : v.finds);
  if (v.scales != kAbsent && (v.finds == 0 || v.copies)) {
    const int first = scale_row(scalars.data(), tile.row);
    add_scales(v.copies ? kGivenScales : kScales, false,
               {first, scale_row(scalars.data(), last) + 1 - first}, scalars[kColumnsPerScale]);
  }
  if (v.tensor_scale)
    all.push_back(
        vector_access(kTensorScale, DType::f32, 0, last / scalars[kRowsPerTensorScale] + 1, false));
  return all;
}

/// Columns [begin, end) of a row, which share a scale.
void convert(const Variant& v, const Descriptor& task, int row, int begin, int end) {
  std::vector<float> values(end - begin);
  get_elements(v.input, task.operands[kInput].row(row), begin, values);
  const auto read_scale = [&](int operand) {
    return get_element(v.scales, task.operands[operand].row(scale_row(task.scalars, row)),
                       begin / task.scalars[kColumnsPerScale]);
  };
  float scale = 1;
  if (v.finds != 0) {
    float most = 0;
    for (const float value : values) most = greater(most, magnitude_in_group(v.output, value));
    scale = scale_or_nan(v.copies ? read_scale(kGivenScales) : scale_for(v.output, v.scales, most),
                         most);
    set_element(v.scales, task.operands[kScales].row(row),
                v.finds == kWholeRow ? 0 : begin / v.finds, scale);
  } else if (v.scales != kAbsent) {
    scale = read_scale(kScales);
  }
  const float whole = v.tensor_scale ? get_element(DType::f32, task.operands[kTensorScale].row(0),
                                                   row / task.scalars[kRowsPerTensorScale])
                                     : 1;
  for (float& value : values)
    value = saturated(v.output, (is_narrow(v.input) ? value * scale : value / scale) * whole);
  char* output = task.operands[kOutput].row(row);
  if (is_narrow(v.output)) {
    set_codes(v.output, output, begin, end,
              [&](i64 column) { return to_narrow(v.output, values[column - begin]); });
  } else {
    set_elements(v.output, output, begin, values);
  }
}

void run(const Variant& v, const Descriptor& task) {
  const Tile& tile = task.tile;
  const int end = tile.column + tile.columns;
  const int step = v.finds == 0 ? 8 : v.finds == kWholeRow ? end : v.finds;
  for (int row = tile.row; row < tile.row + tile.rows; ++row) {
    for (int column = tile.column; column < end; column += step)
      convert(v, task, row, column, lesser(column + step, end));
  }
}

}  // namespace

extern const TaskType kTaskType =
    task_type_of<Variant, accepts, footprint, accesses, run>("cast", "rowwise/cast");

}  // namespace mpk::cast
