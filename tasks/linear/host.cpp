#include <array>
#include <bit>

#include "tasks/common/numbers.h"
#include "tasks/family.h"
#include "tasks/linear/params.h"

namespace mpk::linear {
namespace {

bool exists(const Variant& v) {
  const auto within = [](int value, int most) { return value > 0 && value <= most; };
  return is_half(v.type) && is_float_or_absent(v.residual) && is_float(v.output) &&
         within(v.batch_tile, kMaxBatchTile) &&
         std::has_single_bit(static_cast<u32>(v.batch_tile)) &&
         within(v.weight_rows, 4 * kMmaRows) && v.weight_rows % (v.gated ? 16 : 8) == 0 &&
         within(v.stage_blocks, kMaxStageBlocks) && v.stage_blocks % v.fold() == 0 &&
         v.fits_registers();
}

bool accepts(const VariantFields& fields, const Tile& tile, std::span<const int> scalars) {
  const auto v = from_fields<Variant>(fields);
  const int group = v.gated ? 2 * kRowGroup : kRowGroup;
  return exists(v) && tile.rows <= v.batch_tile && tile.columns <= v.weight_rows &&
         tile.column % group == 0 && tile.columns % group == 0 && tile.depth > 0 &&
         (i64{tile.k} + tile.depth - 1) * kBlockK < scalars[kDepth] &&
         (v.ragged || scalars[kDepth] % 8 == 0) && scalars[kSliceStride] >= 0;
}

Footprint footprint(const VariantFields& fields) {
  const auto v = from_fields<Variant>(fields);
  return {v.stage_bytes(), v.scratch_bytes(), v.norm ? v.batch_tile : 0};
}

/// The tile's output columns.
std::array<int, 2> output_range(const Variant& v, const Tile& tile, int width) {
  const int per_column = v.gated ? 2 : 1;
  return {tile.column / per_column, lesser(width, (tile.column + tile.columns) / per_column)};
}

std::vector<Access> accesses(const VariantFields& fields, const Tile& tile,
                             std::span<const int> scalars) {
  const auto v = from_fields<Variant>(fields);
  const i64 k_begin = i64{tile.k} * kBlockK;
  const i64 k_end = lesser(k_begin + i64{tile.depth} * kBlockK, scalars[kDepth]);
  const i64 last_line = i64{tile.column} + tile.columns;
  const auto [begin, end] = output_range(v, tile, scalars[kWidth]);
  const i64 shift = i64{tile.slice} * scalars[kSliceStride];
  std::vector<Access> all{
      tile_access(kInput, false, v.type, tile, k_begin, k_end, !v.ragged),
      {kWeights, false, tile.k, i64{tile.k} + tile.depth, i64{tile.column} * kLineBytes,
       last_line * kLineBytes, 16},
      tile_access(kOutput, true, v.output, tile, shift + begin, shift + end, false)};
  if (v.norm) {
    const i64 gain_end = kGainHeaderBytes / 2 + round_up(i64{scalars[kDepth]}, 8);
    all.push_back(vector_access(kGain, v.type, 0, gain_end, true));
  }
  if (v.bias) all.push_back(vector_access(kBias, DType::f32, tile.column, last_line, false));
  if (v.residual != kAbsent) {
    all.push_back(tile_access(kResidual, false, v.residual, tile, begin, end, false));
  }
  if (v.exact_output) {
    all.push_back(tile_access(kExactOutput, true, DType::f32, tile, begin, end, false));
  }
  return all;
}

/// The tile's inputs as the tensor core would see them, and the scale of each row's sums.
struct Inputs {
  std::vector<float> values;
  std::vector<float> scales;
};

Inputs stage_inputs(const Variant& v, const Descriptor& task) {
  const Tile& tile = task.tile;
  const i64 length = i64{tile.depth} * kBlockK;
  const i64 first = i64{tile.k} * kBlockK;
  Inputs inputs{std::vector<float>(tile.rows * length), std::vector<float>(tile.rows, 1)};
  const char* gain = task.operands[kGain].row(0);
  for (int r = 0; r < tile.rows; ++r) {
    const char* row = task.operands[kInput].row(tile.row + r);
    float squares = 0;
    for (i64 k = first; k < lesser(first + length, task.scalars[kDepth]); ++k) {
      float x = get_element(v.type, row, k);
      if (v.norm) {
        squares += x * x;
        x = rounded(v.type, x * get_element(v.type, gain + kGainHeaderBytes, k));
      }
      inputs.values[r * length + k - first] = x;
    }
    if (v.norm) {
      const float mean = squares / static_cast<float>(task.scalars[kDepth]);
      inputs.scales[r] = get_element(DType::f32, gain, 0) /
                         std::sqrt(mean + std::bit_cast<float>(task.scalars[kEpsilon]));
    }
  }
  return inputs;
}

template <float (*Widen)(u16)>
void unpack_row(const Descriptor& task, int line, std::span<float> to) {
  for (int chunk = 0; chunk < task.tile.depth * 8; ++chunk) {
    std::array<u16, 8> bits{};
    const char* block = task.operands[kWeights].row(task.tile.k + chunk / 8);
    std::memcpy(bits.data(), block + chunk_offset(line, chunk % 8), sizeof bits);
    float* out = &to[static_cast<size_t>(chunk) * 8];
    for (int i = 0; i < 8; ++i) out[i] = Widen(bits[i]);
  }
}

void run(const VariantFields& fields, const Descriptor& task) {
  const auto v = from_fields<Variant>(fields);
  const Tile& tile = task.tile;
  const Inputs inputs = stage_inputs(v, task);
  std::vector<float> weights(static_cast<size_t>(tile.depth) * kBlockK);
  const auto products = [&](int line) {
    (v.type == DType::bf16 ? unpack_row<from_bf16> : unpack_row<from_f16>)(task, line, weights);
    const float bias = v.bias ? get_element(DType::f32, task.operands[kBias].row(0), line) : 0;
    std::vector<float> sums(tile.rows);
    for (int r = 0; r < tile.rows; ++r) {
      sums[r] = dot(weights, &inputs.values[r * weights.size()]) * inputs.scales[r] + bias;
    }
    return sums;
  };

  const auto [begin, end] = output_range(v, tile, task.scalars[kWidth]);
  const i64 shift = i64{tile.slice} * task.scalars[kSliceStride];
  for (int column = begin; column < end; ++column) {
    const auto sums = products(packed_row(column, v.gated ? Interleave::gate : Interleave::none));
    const auto up = v.gated ? products(packed_row(column, Interleave::up)) : std::vector<float>{};
    for (int r = 0; r < tile.rows; ++r) {
      const auto row = [&](int operand) { return task.operands[operand].row(tile.row + r); };
      float value = v.gated ? host_silu(sums[r]) * up[r] : sums[r];
      if (v.residual != kAbsent) value += get_element(v.residual, row(kResidual), column);
      set_element(v.output, row(kOutput), shift + column, value);
      if (v.exact_output) set_element(DType::f32, row(kExactOutput), column, value);
    }
  }
}

}  // namespace

extern const Family kFamily{"linear", "tiiiiiiitti", accepts, footprint, accesses, run};

}  // namespace mpk::linear
