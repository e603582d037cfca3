// One warp moves one stage's activations from L2 into the ring.
//
// They pass through registers, where a fused norm multiplies them by its gain and sums their
// squares. Eight lanes cover a line, so a warp covers four lines at a time.
#pragma once

#include "tasks/common/elements.cuh"
#include "tasks/linear/params.h"

namespace mpk::linear {

template <Config C, Variant V>
class Stager {
  using Pipe = Pipeline<C>;
  static constexpr int kRows = lesser(V.batch_tile, 64);  // That one trip to L2 covers.
  static constexpr int kLines = V.stage_blocks * kRows;
  static constexpr int kChunks = ceil_div(kLines, 4);  // For each lane.
  /// Chunks that a lane holds at once, as many as its registers allow.
  static constexpr int kBatch =
      lesser(kChunks, V.ragged ? 4 : V.norm ? 8 : 16);
  static constexpr int kRowsPerLane = greater(1, kRows / 4);

 public:
  MPK_DEVICE explicit Stager(const Descriptor& task)
      : input_(task.operands[kInput].row(task.tile.row)),
        gain_(task.operands[kGain].row(0) + kGainHeaderBytes),
        pitch_(task.operands[kInput].pitch),
        rows_(task.tile.rows),
        end_(lesser(task.scalars[kDepth], (task.tile.k + task.tile.depth) * kBlockK)) {}

  /// Stages the blocks of K that start at `block`.
  MPK_DEVICE void run(const Stage& stage, int block) const {
#pragma unroll 1
    for (int row = 0; row < V.batch_tile; row += kRows) {
      move_rows(stage, row, block * kBlockK + lane_index() % 8 * 8);
    }
  }

 private:
  MPK_DEVICE void move_rows(const Stage& stage, int first_row, int k) const {
    const char* source = input_ + static_cast<u64>(first_row + row_of(0)) * pitch_ + i64{k} * 2;
    const u32 target = stage.address + V.stage_weight_bytes() + first_row * kLineBytes;
    float squares[kRowsPerLane] = {};
#pragma unroll
    for (int first = 0; first < kChunks; first += kBatch) {
      ptx::Bits128 values[kBatch];
      ptx::Bits128 gains[kBatch];
#pragma unroll
      for (int i = 0; i < lesser(kBatch, kChunks - first); ++i) {
        const int column = k + block_of(first + i) * kBlockK;
        const bool inside = exists(first + i) && column < end_;
        const char* from = source + u64{4U * (first + i) % kRows} * pitch_ + (column - k) * 2;
        const bool live = inside && first_row + row_of(first + i) < rows_;
        values[i] = live ? load(from, column) : ptx::Bits128{};
        if constexpr (V.norm) {
          if (i > 0 && (first + i) % kRowsPerLane != 0) {
            gains[i] = gains[i - 1];
          } else {
            gains[i] = inside ? ptx::load128(gain_ + i64{column} * 2) : ptx::Bits128{};
          }
        }
      }
      if (first == 0) Pipe::wait(Pipe::control().granted, stage);
#pragma unroll
      for (int i = 0; i < lesser(kBatch, kChunks - first); ++i) {
        if constexpr (V.norm) apply_gain(values[i], gains[i], squares[(first + i) % kRowsPerLane]);
        if (exists(first + i)) ptx::store_shared128(target + place(first + i), values[i]);
      }
    }
    if constexpr (V.norm) note_squares(Pipe::notes(stage) + first_row, squares);
  }

  // A lane's chunk c lies in line 4 c + lane / 8, counting rows first and then blocks.
  static MPK_DEVICE int quarter() { return static_cast<int>(threadIdx.x / 8 % 4); }
  static MPK_DEVICE bool exists(int c) { return 4 * c + 3 < kLines || 4 * c + quarter() < kLines; }
  static MPK_DEVICE int row_of(int c) { return 4 * c % kRows + quarter() % kRows; }
  static MPK_DEVICE int block_of(int c) {
    return 4 * c / kRows + (kRows < 4 ? quarter() / kRows : 0);
  }

  static MPK_DEVICE u32 place(int c) {
    const u32 block = block_of(c);
    const u32 line =
        block / V.fold() * V.step_input_lines() + block % V.fold() * V.batch_tile + row_of(c);
    return chunk_offset(line, lane_index() % 8);
  }

  [[nodiscard]] MPK_DEVICE ptx::Bits128 load(const char* first, int column) const {
    if constexpr (V.ragged) {
      ptx::Bits128 bits{};
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        if (column + i < end_) bits.word[i / 2] |= ptx::load16(first + 2 * i) << i % 2 * 16;
      }
      return bits;
    } else {
      return ptx::load128(first);
    }
  }

  static MPK_DEVICE void apply_gain(ptx::Bits128& values, const ptx::Bits128& gains, float& square) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float low = ptx::low_half<V.type>(values.word[i]);
      const float high = ptx::high_half<V.type>(values.word[i]);
      square = fmaf(high, high, fmaf(low, low, square));
      values.word[i] = ptx::multiply_pairs<V.type>(values.word[i], gains.word[i]);
    }
  }

  /// Leaves each row's sum of squares in the stage's notes.
  static MPK_DEVICE void note_squares(float* notes, const float (&squares)[kRowsPerLane]) {
    constexpr int kSameRow = 31 - (lesser(kRows, 4) - 1) * 8;
#pragma unroll
    for (int i = 0; i < kRowsPerLane; ++i) {
      const float sum = sum_lanes<kSameRow>(squares[i]);
      if ((lane_index() & kSameRow) == 0) notes[row_of(i)] = sum;
    }
  }

  const char* input_;
  const char* gain_;
  u32 pitch_;
  int rows_;
  int end_;
};

}  // namespace mpk::linear
