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
  /// Moved in one pass. Ragged rows take eight times the loads, and their addresses as registers.
  static constexpr int kRows = lesser(V.batch_tile, V.ragged ? 8 : 64);
  static constexpr int kLines = V.stage_blocks * kRows;
  static constexpr int kChunks = ceil_div(kLines, 4);  // For each lane.
  /// Chunks that a lane loads in one trip to L2.
  static constexpr int kBatch = lesser(kChunks, V.ragged ? 2 : 8);
  static constexpr int kRowsPerLane = greater(1, kRows / 4);

 public:
  MPK_DEVICE Stager(const Descriptor& task, int lane)
      : lane_(lane),
        input_(task.operands[kInput].row(task.tile.row)),
        gain_(task.operands[kGain].row(0) + kGainHeaderBytes),
        pitch_(task.operands[kInput].pitch),
        rows_(task.tile.rows),
        end_(lesser(task.scalars[kDepth], (task.tile.k + task.tile.depth) * kBlockK)) {}

  /// Stages the blocks of K that start at `block`.
  MPK_DEVICE void run(const Stage& stage, int block) const {
#pragma unroll 1
    for (int row = 0; row < V.batch_tile; row += kRows) {
      move_rows(stage, row, block * kBlockK);
    }
  }

 private:
  // Lines count rows first and then blocks. A lane's chunk c lies in line 4 c + lane / 8, and
  // each of these functions of that line is the sum of its values at those two terms.
  static MPK_DEVICE constexpr int row_of(int line) { return line % kRows; }
  static MPK_DEVICE constexpr int column_of(int line) { return line / kRows * kBlockK; }
  static MPK_DEVICE constexpr int staged_line(int line) {
    const int block = line / kRows;
    return block / V.fold() * V.step_input_lines() + block % V.fold() * V.batch_tile + row_of(line);
  }

  [[nodiscard]] MPK_DEVICE int own_line() const { return lane_ / 8; }
  [[nodiscard]] MPK_DEVICE bool exists(int line) const {
    return line + 3 < kLines || line + own_line() < kLines;
  }

  MPK_DEVICE void move_rows(const Stage& stage, int first_row, int first_column) const {
    const int row = first_row + row_of(own_line());
    const int column = first_column + column_of(own_line()) + lane_ % 8 * 8;
    const int rows_left = rows_ - row;
    const int columns_left = end_ - column;
    const char* source = input_ + static_cast<u64>(row) * pitch_ + i64{column} * 2;
    const u32 target = stage.address + V.stage_weight_bytes() + first_row * kLineBytes;
    // Otherwise every chunk's offset is computed ahead of the loop, and held in registers.
    const u32 pitch = ptx::opaque(pitch_);
    float squares[kRowsPerLane] = {};
#pragma unroll
    for (int first = 0; first < kChunks; first += kBatch) {
      ptx::Bits128 values[kBatch];
      ptx::Bits128 gains[kBatch];
#pragma unroll
      for (int i = 0; i < lesser(kBatch, kChunks - first); ++i) {
        const int line = 4 * (first + i);
        const bool inside = exists(line) && column_of(line) < columns_left;
        const char* from = source + static_cast<u64>(row_of(line)) * pitch + column_of(line) * 2;
        values[i] = inside && row_of(line) < rows_left ? load(from, columns_left - column_of(line))
                                                       : ptx::Bits128{};
        if (V.norm && (i == 0 || row_of(line) == 0)) {
          gains[i] =
              inside ? ptx::load128(gain_ + i64{column} * 2 + column_of(line) * 2) : ptx::Bits128{};
        } else if (V.norm) {
          gains[i] = gains[i - 1];
        }
      }
      if (first == 0) Pipe::wait(Pipe::control().granted, stage);
#pragma unroll
      for (int i = 0; i < lesser(kBatch, kChunks - first); ++i) {
        const int line = 4 * (first + i);
        if constexpr (V.norm) apply_gain(values[i], gains[i], squares[row_of(line) / 4]);
        const u32 offset = staged_line(line) / 8 * 8 * kLineBytes +
                           chunk_offset(staged_line(line) % 8 + staged_line(own_line()), lane_ % 8);
        if (exists(line)) ptx::store_shared128(target + offset, values[i]);
      }
    }
    if constexpr (V.norm) note_squares(Pipe::notes(stage) + row, squares);
  }

  static MPK_DEVICE ptx::Bits128 load(const char* first, int count) {
    if constexpr (V.ragged) {
      ptx::Bits128 bits{};
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        if (i < count) bits.word[i / 2] |= ptx::load16(first + 2 * i) << i % 2 * 16;
      }
      return bits;
    } else {
      return ptx::load128(first);
    }
  }

  static MPK_DEVICE void apply_gain(ptx::Bits128& values, const ptx::Bits128& gains,
                                    float& square) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float low = ptx::low_half<V.type>(values.word[i]);
      const float high = ptx::high_half<V.type>(values.word[i]);
      square = fmaf(high, high, fmaf(low, low, square));
      values.word[i] = ptx::multiply_pairs<V.type>(values.word[i], gains.word[i]);
    }
  }

  /// Leaves each row's sum of squares in the stage's notes.
  MPK_DEVICE void note_squares(float* notes, const float (&squares)[kRowsPerLane]) const {
    constexpr int kSameRow = 31 - (lesser(kRows, 4) - 1) * 8;
#pragma unroll
    for (int i = 0; i < kRowsPerLane; ++i) {
      const float sum = sum_lanes<kSameRow>(squares[i]);
      if ((lane_ & kSameRow) == 0) notes[4 * i] = sum;
    }
  }

  int lane_;
  const char* input_;
  const char* gain_;
  u32 pitch_;
  int rows_;
  int end_;
};

}  // namespace mpk::linear
