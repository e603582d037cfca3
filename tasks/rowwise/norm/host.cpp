#include <bit>

#include "tasks/formats/numbers.h"
#include "tasks/gemm/linear/layout.h"
#include "tasks/pipeline/config.h"
#include "tasks/rowwise/norm/params.h"
#include "tasks/task_type.h"

namespace mpk::norm {
namespace {

bool accepts(const Variant& v, const Tile& tile, std::span<const int> /*scalars*/) {
  const bool holds = can_hold_rows(v, tile.columns) &&
                     v.held_chunks == ceil_div(tile.columns, kChunkColumns) &&
                     tile.k < tile.depth && tile.depth < 1 << 16;
  return (v.held_chunks == 0 ? !v.packed_output : holds) &&
         (!v.packed_output || is_half(v.output)) && is_float(v.input) && is_float(v.gain) &&
         is_float(v.output) && is_float_or_absent(v.bias) && tile.column == 0 &&
         (v.unaligned || tile.columns % 8 == 0);
}

Footprint footprint(const Variant& v) {
  return {.scratch_bytes = 2 * kMathWarps * 4,
          .shape = v.held_chunks != 0 ? WorkerShape::wide : WorkerShape::any};
}

std::vector<Access> accesses(const Variant& v, const Tile& tile, std::span<const int> /*scalars*/) {
  std::vector all{tile_access(kInput, false, v.input, tile, 0, tile.columns, !v.unaligned),
                  vector_access(kGain, v.gain, 0, tile.columns, !v.unaligned),
                  v.packed_output
                      ? packed_access(kOutput, true, tile, 0, tile.columns)
                      : tile_access(kOutput, true, v.output, tile, 0, tile.columns, !v.unaligned)};
  all.back().sparse = v.held_chunks != 0;
  if (v.bias != kAbsent) all.push_back(vector_access(kBias, v.bias, 0, tile.columns, !v.unaligned));
  return all;
}

void run(const Variant& v, const Descriptor& task) {
  const Tile& tile = task.tile;
  const int turns = v.held_chunks != 0 ? tile.depth : 1;
  for (int r = tile.row + tile.k % turns; r < tile.row + tile.rows; r += turns) {
    const char* row = task.operands[kInput].row(r);
    float sum = 0;
    for (int c = 0; v.centred && c < tile.columns; ++c) sum += get_element(v.input, row, c);
    const float mean = sum / static_cast<float>(tile.columns);
    const auto input = [&](int c) { return get_element(v.input, row, c) - mean; };
    float squares = 0;
    for (int c = 0; c < tile.columns; ++c) squares += input(c) * input(c);
    const float scale = 1 / std::sqrt(squares / static_cast<float>(tile.columns) +
                                      std::bit_cast<float>(task.scalars[kEpsilon]));
    for (int c = 0; c < tile.columns; ++c) {
      const float gain =
          get_element(v.gain, task.operands[kGain].row(0), c) + (v.plus_one ? 1.0F : 0);
      float value = input(c) * scale * gain;
      if (v.bias != kAbsent) value += get_element(v.bias, task.operands[kBias].row(0), c);
      set_element(v.output,
                  linear::address_of(task.operands[kOutput], v.packed_output, v.output, r, c), 0,
                  value);
    }
  }
}

}  // namespace

extern const TaskType kTaskType =
    task_type_of<Variant, accepts, footprint, accesses, run>("norm", "rowwise/norm");

}  // namespace mpk::norm
