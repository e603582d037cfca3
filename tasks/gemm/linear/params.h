// output = [gate of] ([rmsnorm of] input x weights^T [+ bias]) [+ residual]
//
// A tile's columns are packed weight rows, and its k and depth count blocks of K. The weights are
// the tensor core's 64-row operand and the batch its other one.
#pragma once

#include "tasks/gemm/linear/gate.h"
#include "tasks/gemm/linear/layout.h"
#include "tasks/pipeline/config.h"

namespace mpk::linear {

/// A weight's scales, its tensor scale, and the marks of its rows that hold a NaN.
constexpr int kMaxLineScales = 3;

enum Operands {
  kInput,
  kWeights,
  kGain,
  kBias,
  kResidual,
  kOutput,
  kExactOutput,
  kLineScales,
  kInputScales = kLineScales + kMaxLineScales,
  kRows
};
enum Scalars {
  kDepth,
  kWidth,
  kSliceStride,
  kEpsilon,
  kRowsPerScale,
  kColumnsPerScale,
  kScale,
  kLastRow
};

constexpr int kMmaRows = 64;
constexpr int kMaxBatchTile = 128;
constexpr int kMaxTurnRows = 64;
constexpr int kMaxGatheredRows = 64;
constexpr int kMaxAccumulators = 64;
constexpr int kMaxStageBlocks = 16;
constexpr int kWideLines = 128;
constexpr int kMaxWideRows = 256;

/// Whether rows of this many inputs are not whole, aligned 16-byte chunks.
MPK_HOST_DEVICE constexpr bool is_unaligned(DType type, i64 values) {
  return values * bits_of(type) % 128 != 0;
}

struct Variant {
  DType type;        ///< Of input and gain.
  int batch_tile;    ///< Activation rows of a tile: a power of two.
  int weight_rows;   ///< Packed weight rows of a tile: a multiple of 8.
  int stage_blocks;  ///< Blocks of K in a stage.
  int unaligned;
  int norm;
  int bias;
  int gated;
  DType residual;
  DType output;
  int exact_output;  ///< Also writes the result in f32.
  DType
      weights;   ///< If they are narrow, or bf16 if lossless. Otherwise they have the input's type.
  DType scales;  ///< Those that lie among the weights,
  int group;     ///< one for this many values.
  int line_scales;  ///< Vectors with an f32 for each packed row.
  DType input_scales;
  int input_group;
  int scaled;  ///< A constant multiplies the product.
  /// If it is not 0, a tile's rows count through a list of output rows, and this many of those in
  /// a row share one of the input.
  int gathers;
  /// It runs on a wide worker: see tasks/gemm/wide. Only then can the rest be set.
  int wide;
  int packed_input, packed_output;  ///< Those lie as a 16-bit weight does.
  int odd_width;
  int plus_one;      ///< The norm multiplies by 1 + gain.
  int zero_points;   ///< Integer weights have one beside each of their `scales`.
  Gate gate;         ///< If it is gated.
  int takes_turns;   ///< See `splits_k`.
  int polls;         ///< Its input, its residual and its results are mailboxes.
  int widened_fold;  ///< See `fold`.

  /// Whether its weights pass through registers, to become 16-bit ones.
  [[nodiscard]] MPK_HOST_DEVICE constexpr bool widens() const {
    return weights != kAbsent && is_half(type);
  }

  /// A fused norm's scale, 1 / RMS, is known only once the whole row has been read. In bf16 it
  /// multiplies the finished sums. In f16 a small input times its gain would underflow, so the
  /// stagers find the scale first.
  [[nodiscard]] MPK_HOST_DEVICE constexpr bool norms_sums() const {
    return norm && type == DType::bf16;
  }
  [[nodiscard]] MPK_HOST_DEVICE constexpr bool norms_inputs() const {
    return norm && type == DType::f16;
  }

  /// An E4M3 scale times a code of up to 6 bits is exact in bf16, so the multiplication that widens
  /// the code applies it.
  [[nodiscard]] MPK_HOST_DEVICE constexpr bool scales_as_it_widens() const {
    return !is_narrow(type) && scales == DType::fp8_e4m3 && bits_of(weights) < 8;
  }

  /// Whether the MMA applies both operands' scales itself.
  [[nodiscard]] MPK_HOST_DEVICE constexpr bool block_scaled() const {
    const bool mx = scales == DType::ue8m0 && group == 32;
    const bool nv = scales == DType::fp8_e4m3 && group == 16 && both_fp4();
    return (mx || nv) && input_scales == scales && input_group == group;
  }
  [[nodiscard]] MPK_HOST_DEVICE constexpr bool both_fp4() const {
    return type == DType::fp4_e2m1 && weights == type;
  }

  [[nodiscard]] MPK_HOST_DEVICE constexpr Format format() const {
    return {weights,
            !is_narrow(type)               ? 16
            : block_scaled() && both_fp4() ? 4
                                           : 8,
            scales, group, zero_points};
  }

  /// What a GPU needs for its product to be one instruction.
  [[nodiscard]] MPK_HOST_DEVICE constexpr NarrowMma narrow_mma() const {
    if (!is_narrow(type)) return NarrowMma::none;
    return bits_of(type) == 8 && bits_of(weights) == 8 && !block_scaled() ? NarrowMma::fp8
                                                                          : NarrowMma::all;
  }

  /// With few activation rows the two warpgroups take the stages in turn. With many they take half
  /// of the rows, and need no sum at the end. Both would then widen all the weights, so they halve
  /// those instead. Few weight lines do not share out evenly, so up to kMaxTurnRows they may still
  /// take turns.
  [[nodiscard]] MPK_HOST_DEVICE constexpr bool splits_k() const {
    return batch_tile <= 8 || takes_turns;
  }

  /// The warps that share out a step's weight lines.
  [[nodiscard]] MPK_HOST_DEVICE constexpr int line_warps() const {
    return widens() && !splits_k() ? kMathWarps : 4;
  }
  [[nodiscard]] MPK_HOST_DEVICE constexpr bool halves_rows() const {
    return !splits_k() && !widens();
  }

  /// A tile of 8, 16 or 32 rows fills the tensor core's 64 with several blocks of K. The inputs of
  /// those blocks sit side by side, and only the diagonal of the product is kept. Widening
  /// takes longer than the product, so there any tile may fold, to give each warp as many lines.
  [[nodiscard]] MPK_HOST_DEVICE constexpr int fold() const {
    if (widens()) return greater(widened_fold, 1);
    return splits_k() && kMmaRows % weight_rows == 0 ? kMmaRows / weight_rows : 1;
  }

  /// A step is the blocks that one fold covers.
  [[nodiscard]] MPK_HOST_DEVICE constexpr int steps() const { return stage_blocks / fold(); }
  [[nodiscard]] MPK_HOST_DEVICE constexpr int step_weight_lines() const {
    return fold() * weight_rows;
  }
  /// For each section of the blocks. WGMMA reads eight lines whether they are used or not.
  [[nodiscard]] MPK_HOST_DEVICE constexpr int step_input_lines() const {
    return greater(weights == kAbsent || is_narrow(type) ? 8 : 1, fold() * batch_tile);
  }
  /// Where the inputs for a section of a step start, after the stage's weights.
  [[nodiscard]] MPK_HOST_DEVICE constexpr int section_offset(int step, int section) const {
    return (step * format().sections() + section) * step_input_lines() * kLineBytes;
  }
  /// The line there of a row's values for a block of the stage.
  [[nodiscard]] MPK_HOST_DEVICE constexpr int input_line(int block, int row) const {
    return block % fold() * batch_tile + row;
  }

  /// A warp's accumulators are mma_tiles() x 16 weight lines by mma_blocks() x 8 input lines.
  [[nodiscard]] MPK_HOST_DEVICE constexpr int mma_tiles() const {
    return ceil_div(step_weight_lines(), 16 * line_warps());
  }
  [[nodiscard]] MPK_HOST_DEVICE constexpr int mma_blocks() const {
    return ceil_div(widens() ? warp_folds() * batch_tile : step_input_lines(),
                    halves_rows() ? 16 : 8);
  }

  /// The first of a step's weight lines in a tile of one of those warps. WGMMA has the warps take
  /// turns. A warp that widens has neighbouring lines, so that it meets few folds.
  [[nodiscard]] MPK_HOST_DEVICE constexpr u32 tile_line(u32 warp, u32 tile) const {
    return widens() ? (warp * mma_tiles() + tile) * 16 : tile * kMmaRows + warp * 16;
  }
  /// The fold of the first input line that it multiplies.
  [[nodiscard]] MPK_HOST_DEVICE constexpr u32 first_fold(u32 warp) const {
    return widens() && fold() > 1 ? lesser(tile_line(warp, 0) / weight_rows, fold() - 1) : 0;
  }
  /// The most folds that such a warp's lines lie in.
  [[nodiscard]] MPK_HOST_DEVICE constexpr int warp_folds() const {
    u32 most = 1;
    for (u32 warp = 0; warp < 4; ++warp) {
      const u32 last = lesser((tile_line(warp + 1, 0) - 1) / weight_rows, fold() - 1);
      most = greater(most, last - first_fold(warp) + 1);
    }
    return static_cast<int>(most);
  }

  /// Stager warps that share the rows of a stage.
  [[nodiscard]] MPK_HOST_DEVICE constexpr int stager_team() const {
    const int lines = stage_blocks * format().sections() * batch_tile;
    const bool shares = batch_tile >= 8 && lines > 32;
    return shares && is_half(type) && !norms_inputs() ? kStageShares : 1;
  }

  /// A stage is its weights, its inputs, and their scales for each line of a step.
  [[nodiscard]] MPK_HOST_DEVICE constexpr int stage_weight_bytes() const {
    return round_up(stage_blocks * weight_rows * format().line_bytes(), kStageAlign);
  }
  [[nodiscard]] MPK_HOST_DEVICE constexpr int input_scale_offset(int step, int line) const {
    return stage_weight_bytes() + section_offset(steps(), 0) +
           (step * step_input_lines() + line) * format().scale_bytes(input_scales, input_group);
  }
  [[nodiscard]] MPK_HOST_DEVICE constexpr int stage_bytes() const {
    if (wide) return stage_weight_bytes() + batch_tile * kLineBytes;
    return round_up(input_scale_offset(steps(), 0), kStageAlign);
  }

  /// A warpgroup's partial sums for one row, padded to spread them over the banks. The padding
  /// holds its sum of squares.
  [[nodiscard]] MPK_HOST_DEVICE constexpr int partial_pitch() const {
    return mma_tiles() * kMmaRows + 4;
  }

  /// A partly filled MMA tile reads on past its weights, into results that are dropped. From the
  /// ring's last stage that runs into the scratch, which must be at least this long.
  [[nodiscard]] MPK_HOST_DEVICE constexpr int overhang_bytes() const {
    const int lines = mma_tiles() * 16 * line_warps() - step_weight_lines();
    return greater(0, lines * format().line_bytes() - section_offset(steps(), 0));
  }

  [[nodiscard]] MPK_HOST_DEVICE constexpr int scratch_bytes() const {
    const int floats = !splits_k() ? 1 : takes_turns ? partial_pitch() : 2 * partial_pitch();
    return greater(floats * batch_tile * 4, overhang_bytes());
  }

  /// A wide tile multiplies its rows in multiples of this many.
  [[nodiscard]] MPK_HOST_DEVICE constexpr int row_step() const {
    return weights == kAbsent ? 32 : 64;
  }
  /// The rows of each tile, when this many are cut into the fewest.
  [[nodiscard]] MPK_HOST_DEVICE constexpr int even_rows(int rows) const {
    if (!wide) return batch_tile;
    return lesser(batch_tile, round_up(ceil_div(rows, ceil_div(rows, batch_tile)), row_step()));
  }
  /// A wide tile rounds each weight, times its scale, to the input's type.
  [[nodiscard]] MPK_HOST_DEVICE constexpr bool rounds_scaled_weights() const {
    return wide && scales != kAbsent && !scales_as_it_widens();
  }
  /// Whether a wide tile can have these types. A scaled weight could leave the range of f16, unless
  /// it was made from one, and a block's scales wait in registers.
  [[nodiscard]] MPK_HOST_DEVICE constexpr bool has_wide_types() const {
    return is_half(type) && format().scale_bytes() <= 16 &&
           (type == DType::bf16 || scales == kAbsent || scales == DType::f16 ||
            scales_as_it_widens());
  }

  [[nodiscard]] MPK_HOST_DEVICE constexpr bool fits_registers() const {
    return mma_tiles() <= 4 && mma_tiles() * mma_blocks() * 4 <= kMaxAccumulators;
  }
};
MPK_FIELDS(Variant, type, batch_tile, weight_rows, stage_blocks, unaligned, norm, bias, gated,
           residual, output, exact_output, weights, scales, group, line_scales, input_scales,
           input_group, scaled, gathers, wide, packed_input, packed_output, odd_width, plus_one,
           zero_points, gate, takes_turns, polls, widened_fold);

/// One thread's accumulators. Element [tile][block][2h + e] of lane l of a group's warp w is weight
/// line tile_line(w, tile) + 8 h + l / 4, times that warp's input line 8 block + 2 (l % 4) + e.
template <Variant V>
using Sums = float[V.mma_tiles()][V.mma_blocks()][4];

}  // namespace mpk::linear
