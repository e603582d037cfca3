#include "tasks/gemm/linear/host.h"

#include <bit>

namespace mpk::linear {
namespace {

bool has_valid_types(const Variant& v) {
  const bool inputs = is_half(v.type) ? v.input_scales == kAbsent
                                      : is_code(v.type) && v.weights != kAbsent && !v.norm;
  return inputs && v.format().is_valid() && (!v.format().is_lossless() || v.type == DType::bf16) &&
         are_scales(v.input_scales, v.input_group) && v.line_scales >= 0 &&
         v.line_scales <= kMaxLineScales && is_float_or_absent(v.residual) && is_float(v.output);
}

bool exists_wide(const Variant& v) {
  return v.has_wide_types() && within(v.batch_tile, kMaxWideRows) && v.batch_tile % 16 == 0 &&
         v.weight_rows == kWideLines && v.stage_blocks == 1 && !v.unaligned && !v.norm &&
         (!v.packed_output || (is_half(v.output) && !v.odd_width)) &&
         (v.gathers == 0 || (!v.packed_input && !v.packed_output));
}

bool can_poll(const Variant& v) {
  return is_half(v.type) && v.batch_tile <= kMostPolledRows && !v.wide && !v.unaligned &&
         !v.norms_inputs() && v.gathers == 0;
}

bool exists(const Variant& v) {
  if (v.polls && !can_poll(v)) return false;
  if (!has_valid_types(v) || v.gathers < 0 || !v.gate.is_valid()) return false;
  if (v.takes_turns && (v.wide || !is_half(v.type) || v.batch_tile > kMaxTurnRows)) return false;
  if (v.widened_fold != 0 &&
      (!v.widens() || !v.splits_k() || v.wide || !within(v.widened_fold, kMaxStageBlocks) ||
       !std::has_single_bit(static_cast<u32>(v.widened_fold))))
    return false;
  if (v.wide) return exists_wide(v);
  return !v.packed_input && !v.packed_output &&
         within(v.batch_tile, v.gathers ? kMaxGatheredRows : kMaxBatchTile) &&
         std::has_single_bit(static_cast<u32>(v.batch_tile)) &&
         within(v.weight_rows, 4 * kMmaRows) && v.weight_rows % (v.gated ? 16 : 8) == 0 &&
         within(v.stage_blocks, kMaxStageBlocks) && v.stage_blocks % v.fold() == 0 &&
         v.fits_registers() &&
         (!v.norms_inputs() || (v.batch_tile <= kStagerSums && v.gathers == 0));
}

Access input_scale_access(const Variant& v, const Tile& tile, std::span<const int> scalars,
                          i64 begin, i64 end) {
  const int row = tile.row / scalars[kRowsPerScale];
  const Tile rows{
      row, static_cast<int>(ceil_div(i64{tile.row} + tile.rows, scalars[kRowsPerScale])) - row};
  return tile_access(kInputScales, false, v.input_scales, rows, begin / scalars[kColumnsPerScale],
                     ceil_div(end, scalars[kColumnsPerScale]), false);
}

}  // namespace

bool accepts(const Variant& v, const Tile& tile, std::span<const int> scalars) {
  const int group = v.gated ? 2 * kRowGroup : kRowGroup;
  return exists(v) && tile.rows <= v.batch_tile && tile.columns <= v.weight_rows &&
         tile.column % group == 0 && tile.columns % group == 0 && tile.depth > 0 &&
         (i64{tile.k} + tile.depth - 1) * v.format().block_k() < scalars[kDepth] &&
         (v.unaligned || !is_unaligned(v.type, scalars[kDepth])) && scalars[kSliceStride] >= 0 &&
         (!v.wide || v.odd_width || scalars[kWidth] % 2 == 0) &&
         (!v.packed_input || scalars[kDepth] % v.format().block_k() == 0) &&
         (v.input_scales == kAbsent ||
          (scalars[kRowsPerScale] > 0 && scalars[kColumnsPerScale] > 0));
}

Footprint footprint(const Variant& v) {
  if (v.wide)
    return {.stage_bytes = v.stage_bytes(),
            .shape = WorkerShape::wide,
            .holds_one_stage = v.weights != kAbsent};
  return {v.stage_bytes(), v.scratch_bytes(),   v.norms_sums() ? v.batch_tile : 0,
          v.narrow_mma(),  WorkerShape::narrow, v.widens()};
}

std::vector<Access> accesses(const Variant& v, const Tile& tile, std::span<const int> scalars) {
  const Format format = v.format();
  const i64 k_begin = i64{tile.k} * format.block_k();
  const i64 k_end = lesser(k_begin + i64{tile.depth} * format.block_k(), scalars[kDepth]);
  const i64 last_line = i64{tile.column} + tile.columns;
  const auto [begin, end] = output_range(v, tile, scalars[kWidth]);
  const i64 shift = i64{tile.slice} * scalars[kSliceStride];
  std::vector<Access> all{
      v.packed_input ? packed_access(kInput, false, tile, k_begin, k_end)
                     : tile_access(kInput, false, v.type, tile, k_begin, k_end, !v.unaligned),
      {kWeights, false, tile.k, i64{tile.k} + tile.depth, i64{tile.column} * format.line_bytes(),
       last_line * format.line_bytes(), 16},
      v.packed_output
          ? packed_access(kOutput, true, tile, begin, end)
          : tile_access(kOutput, true, v.output, tile, shift + begin, shift + end, false)};
  if (v.norm) all.push_back(vector_access(kGain, v.type, 0, scalars[kDepth], !v.unaligned));
  if (v.bias) all.push_back(vector_access(kBias, DType::f32, tile.column, last_line, false));
  for (int s = 0; s < v.line_scales; ++s) {
    all.push_back(vector_access(kLineScales + s, DType::f32, tile.column, last_line, false));
  }
  if (v.input_scales != kAbsent)
    all.push_back(input_scale_access(v, tile, scalars, k_begin, k_end));
  if (v.residual != kAbsent) {
    all.push_back(tile_access(kResidual, false, v.residual, tile, begin, end, false));
  }
  if (v.exact_output) {
    all.push_back(tile_access(kExactOutput, true, DType::f32, tile, begin, end, false));
  }
  for (Access& access : all) {
    const bool in_pairs = access.operand == kResidual || (access.write && access.alignment < 16);
    if (v.wide && !v.odd_width && in_pairs) access.alignment *= 2;
    access.early = v.polls && access.operand == kGain;
    access.polled =
        v.polls && (access.operand == kInput || access.operand == kResidual || access.write);
  }
  return all;
}

constexpr auto kAcceptsAlone = [](const Variant& v, const Tile& tile,
                                  std::span<const int> scalars) {
  return v.gathers == 0 && !v.wide && accepts(v, tile, scalars);
};

extern const TaskType kTaskType =
    task_type_of<Variant, kAcceptsAlone, footprint, accesses, run_on_host>("linear", "gemm/linear")
        .polling<Variant>();

}  // namespace mpk::linear
