#include <bit>

#include "tasks/formats/numbers.h"
#include "tasks/rowwise/pointwise/params.h"
#include "tasks/task_type.h"

namespace mpk::pointwise {
namespace {

bool accepts(const Variant& v, const Tile& tile, std::span<const int> /*scalars*/) {
  return is_float(v.input) && is_float_or_absent(v.up) && is_float_or_absent(v.residual) &&
         is_float(v.output) && v.slices > 0 && v.slices <= kMaxSlices && v.gate >= 0 &&
         v.gate < kGates && (v.unaligned || tile.columns % 8 == 0) &&
         i64{tile.rows} * tile.columns <= 1 << 30;
}

std::vector<Access> accesses(const Variant& v, const Tile& tile, std::span<const int> scalars) {
  const i64 begin = tile.column;
  const i64 end = begin + tile.columns;
  std::vector<Access> all;
  const auto add = [&](int operand, bool write, DType type, i64 shift = 0) {
    if (type == kAbsent) return;
    all.push_back(
        tile_access(operand, write, type, tile, shift + begin, shift + end, !v.unaligned));
  };
  for (i64 s = 0; s < v.slices; ++s) add(kInput, false, v.input, s * scalars[kSliceStride]);
  add(kUp, false, v.up, scalars[kUpColumn]);
  if (v.up != kAbsent && v.one_up_row) {
    all.back().row_begin = 0;
    all.back().row_end = 1;
  }
  add(kResidual, false, v.residual);
  add(kOutput, true, v.output);
  if (v.exact_output) add(kExactOutput, true, DType::f32);
  if (v.bias) all.push_back(vector_access(kBias, DType::f32, begin, end, !v.unaligned));
  return all;
}

float gate(const Variant& v, float x) {
  if (v.gate == kGelu) return x / 2 * (1 + std::erf(x * kRootHalf));
  if (v.gate == kTanhGelu) return x / 2 * (1 + std::tanh(x * (kTanhLinear + kTanhCubic * x * x)));
  return v.gate == kSilu ? host_silu(x) : x;
}

void run(const Variant& v, const Descriptor& task) {
  const Tile& tile = task.tile;
  for (int r = tile.row; r < tile.row + tile.rows; ++r) {
    const auto row = [&](int operand) { return task.operands[operand].row(r); };
    for (i64 column = tile.column; column < tile.column + tile.columns; ++column) {
      float value = get_element(v.input, row(kInput), column);
      for (i64 s = 1; s < v.slices; ++s) {
        value += get_element(v.input, row(kInput), column + s * task.scalars[kSliceStride]);
      }
      if (v.bias) value += get_element(DType::f32, task.operands[kBias].row(0), column);
      if (v.up != kAbsent) {
        const char* up = task.operands[kUp].row(v.one_up_row ? 0 : r);
        value = gate(v, value) * get_element(v.up, up, column + task.scalars[kUpColumn]);
      }
      if (v.scaled) value *= std::bit_cast<float>(task.scalars[kFactor]);
      if (v.residual != kAbsent) value += get_element(v.residual, row(kResidual), column);
      set_element(v.output, row(kOutput), column, value);
      if (v.exact_output) set_element(DType::f32, row(kExactOutput), column, value);
    }
  }
}

}  // namespace

extern const TaskType kTaskType =
    task_type_of<Variant, accepts, kNoFootprint, accesses, run>("pointwise", "rowwise/pointwise");

}  // namespace mpk::pointwise
