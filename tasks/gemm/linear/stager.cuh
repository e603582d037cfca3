// One warp, or two that halve its rows, move a stage's activations from L2 into the ring.
//
// They pass through registers, where a fused norm multiplies them by its gain.
// Eight lanes cover a line, so a warp covers four lines at a time.
#pragma once

#include "tasks/common/elements.cuh"
#include "tasks/gemm/linear/norm.cuh"
#include "tasks/gemm/linear/rows.cuh"
#include "tasks/pipeline/mailbox.cuh"

namespace mpk::linear {

enum class Staging { registers, copies, narrow };

MPK_HOST_DEVICE constexpr Staging staging_of(const Variant& v) {
  if (is_narrow(v.type)) return Staging::narrow;
  return v.batch_tile > 8 && !v.unaligned ? Staging::copies : Staging::registers;
}

template <Staging S, Config C, Variant V>
class Stager;

template <Config C, Variant V>
class Stager<Staging::registers, C, V> {
  using Pipe = Pipeline<C>;
  static constexpr int kSections = V.format().sections();
  static constexpr int kOwnRows = V.batch_tile / V.stager_team();
  static constexpr int kRows = lesser(kOwnRows, 8);  ///< Moved in one pass.
  static constexpr int kWeightK = V.format().block_k();
  static constexpr int kLines = V.stage_blocks * kSections * kRows;
  static constexpr int kChunks = ceil_div(kLines, 4);  // For each lane.
  /// Chunks that a lane loads in one trip to L2. Unaligned rows take eight times the loads, and
  /// their addresses as registers.
  static constexpr int kBatch = lesser(kChunks, V.unaligned ? 2 : 8);
  static constexpr int kRowsPerLane = greater(1, kRows / 4);

 public:
  MPK_DEVICE Stager(const Descriptor& task, Thread me)
      : task_(task),
        lane_(me.lane),
        first_row_(me.warp % V.stager_team() * kOwnRows),
        input_(task.operands[kInput].row(V.gathers ? 0 : task.tile.row)),
        gain_(task.operands[kGain].row(0)),
        pitch_(task.operands[kInput].pitch),
        rows_(task.tile.rows),
        start_(task.tile.k * kWeightK),
        end_(lesser(task.scalars[kDepth], (task.tile.k + task.tile.depth) * kWeightK)) {
#pragma unroll
    for (int i = 0; i < (V.gathers ? ceil_div(V.batch_tile, 32) : 0); ++i)
      gathered_[i] = input_row<V>(task, me.lane + 32 * i);
  }

  /// Lane r gives the norm's scale for row r.
  MPK_DEVICE void take_scales(float scale) {
#pragma unroll
    for (int i = 0; i < kRowsPerLane; ++i)
      scales_[i] = __shfl_sync(kAllLanes, scale, 4 * i + row_of(own_line()));
  }

  /// Stages that a warp loads in one trip. With two, the six warps cover a ring that filled up
  /// while the task waited. Stages that are widened take long enough for a second trip.
  static constexpr int kAtOnce =
      !V.widens() && !V.unaligned && kChunks <= 4 && V.batch_tile == kRows ? 2 : 1;

  /// Fills stage `first` and this warp's next ones below `count`, and calls `publish` with each.
  template <class Publish>
  MPK_DEVICE void run(const Pipe& pipe, const Stages<C.ring_bytes, V.stage_bytes()>& stages,
                      int first, int count, Publish publish) const {
    if constexpr (kAtOnce > 1) {
      Chunks chunks[kAtOnce];
      if constexpr (!V.polls) pipe.await_inputs();
      receive<V.polls != 0>(pipe, task_, chunks,
                            [&](int i) { return fetch(first + i * kStagerWarps, 0, 0); });
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (i > 0 && first + i * kStagerWarps >= count) break;
        const Stage stage = stages[first + i * kStagerWarps];
        float squares[kRowsPerLane] = {};
        Pipe::wait(Pipe::control().granted, stage);
        put(chunks[i], stage, 0, 0, squares);
        note_squares(stage, 0, squares);
        publish(stage);
      }
    } else {
      const Stage stage = stages[first];
      if constexpr (!V.polls) pipe.await_inputs();
#pragma unroll 1
      for (int row = first_row_; row < first_row_ + kOwnRows; row += kRows) {
        float squares[kRowsPerLane] = {};
#pragma unroll
        for (int chunk = 0; chunk < kChunks; chunk += kBatch) {
          Chunks chunks[1];
          receive<V.polls != 0>(pipe, task_, chunks,
                                [&](int /*i*/) { return fetch(first, row, chunk); });
          if (chunk == 0) Pipe::wait(Pipe::control().granted, stage);
          put(chunks[0], stage, row, chunk, squares);
        }
        note_squares(stage, row, squares);
      }
      publish(stage);
    }
  }

 private:
  struct Chunks {
    ptx::Bits128 values[kBatch];
    ptx::Bits128 gains[kBatch];

    [[nodiscard]] MPK_DEVICE const auto& polled() const { return values; }
  };

  // Lines count rows first and then sections. A lane's chunk c lies in line 4 c + lane / 8, and
  // each of these functions of that line is the sum of its values at those two terms. Only the last
  // two are not, if four lines can cross from one block to the next at different places.
  static constexpr bool kLinesAdd = kRows >= 4 || kSections != 3;
  static MPK_DEVICE constexpr int row_of(int line) { return line % kRows; }
  static MPK_DEVICE constexpr int column_of(int line) { return line / kRows * kBlockK; }
  static MPK_DEVICE constexpr int staged_section(int line) {
    return constant<V>().section_offset(line / kRows / kSections / V.fold(),
                                        line / kRows % kSections);
  }
  static MPK_DEVICE constexpr int staged_line(int line) {
    return constant<V>().input_line(line / kRows / kSections, row_of(line));
  }

  [[nodiscard]] MPK_DEVICE int own_line() const { return lane_ / 8; }
  [[nodiscard]] MPK_DEVICE bool exists(int line) const {
    return line + 3 < kLines || line + own_line() < kLines;
  }

  /// The four rows that a warp asks for at once are on one side of 32.
  [[nodiscard]] MPK_DEVICE u32 gathered(u32 row) const {
    return __shfl_sync(kAllLanes, row < 32 || V.batch_tile <= 32 ? gathered_[0] : gathered_[1],
                       static_cast<int>(row));
  }

  /// Loads this lane's chunks from `first` on, of the task's stage `index`. Past the end they are
  /// zero.
  [[nodiscard]] MPK_DEVICE Chunks fetch(int index, int first_row, int first) const {
    const u32 row = first_row + row_of(own_line());
    const int column =
        start_ + index * V.stage_blocks * kWeightK + column_of(own_line()) + lane_ % 8 * 8;
    const int rows_left = rows_ - static_cast<int>(row);
    const int columns_left = end_ - column;
    const char* source = input_ + u64{row} * pitch_ + i64{column} * 2;
    // Otherwise every chunk's offset is computed ahead of the loop, and held in registers.
    const u32 pitch = ptx::opaque(pitch_);
    Chunks chunks{};
#pragma unroll
    for (int i = 0; i < lesser(kBatch, kChunks - first); ++i) {
      const int line = 4 * (first + i);
      const bool inside = exists(line) && column_of(line) < columns_left;
      const char* from = source + static_cast<u64>(row_of(line)) * pitch + column_of(line) * 2;
      if constexpr (V.gathers != 0)
        from =
            input_ + u64{gathered(row + row_of(line))} * pitch + i64{column + column_of(line)} * 2;
      chunks.values[i] = inside && row_of(line) < rows_left
                             ? load_values(from, columns_left - column_of(line))
                             : ptx::Bits128{};
      if (V.norm && (i == 0 || row_of(line) == 0)) {
        chunks.gains[i] = inside ? load_gains(gain_ + i64{column} * 2 + column_of(line) * 2,
                                              columns_left - column_of(line))
                                 : ptx::Bits128{};
      } else if (V.norm) {
        chunks.gains[i] = chunks.gains[i - 1];
      }
    }
    return chunks;
  }

  MPK_DEVICE void put(Chunks& chunks, const Stage& stage, int first_row, int first,
                      float (&squares)[kRowsPerLane]) const {
    const u32 target = stage.address + V.stage_weight_bytes() + first_row / 8 * 8 * kLineBytes;
    const int own = staged_line(own_line()) + (kRows < 8 ? first_row % 8 : 0);
#pragma unroll
    for (int i = 0; i < lesser(kBatch, kChunks - first); ++i) {
      const int line = 4 * (first + i);
      if constexpr (V.norms_sums())
        apply_gain<V>(chunks.values[i], chunks.gains[i], squares[row_of(line) / 4]);
      if constexpr (V.norms_inputs())
        normalise(chunks.values[i], chunks.gains[i], scales_[row_of(line) / 4]);
      const u32 offset = kLinesAdd ? staged_section(line) + staged_section(own_line()) +
                                         staged_line(line) / 8 * 8 * kLineBytes +
                                         chunk_offset(staged_line(line) % 8 + own, lane_ % 8)
                                   : staged_section(line + own_line()) +
                                         chunk_offset(staged_line(line + own_line()), lane_ % 8);
      if (exists(line)) ptx::store_shared128(target + offset, chunks.values[i]);
    }
  }

  static MPK_DEVICE ptx::Bits128 load(const char* first, int count) {
    return V.unaligned ? ptx::load_some(first, count) : ptx::load128(first);
  }
  static MPK_DEVICE ptx::Bits128 load_values(const char* first, int count) {
    return V.polls ? ptx::poll128(first) : load(first, count);
  }
  static MPK_DEVICE ptx::Bits128 load_gains(const char* first, int count) {
    return V.polls ? ptx::load128_cached(first) : load(first, count);
  }

  static MPK_DEVICE void normalise(ptx::Bits128& values, const ptx::Bits128& gains, float scale) {
    Eight normalised = Eight::unpack<V.type>(values);
    const Eight factors = Eight::unpack<V.type>(gains);
#pragma unroll
    for (int i = 0; i < 8; ++i)
      normalised.at[i] *= scale * (V.plus_one ? 1 + factors.at[i] : factors.at[i]);
    values = normalised.pack<V.type>();
  }

  /// Leaves each row's sum of squares in the stage's notes.
  MPK_DEVICE void note_squares(const Stage& stage, int first_row,
                               const float (&squares)[kRowsPerLane]) const {
    float* notes = Pipe::notes(stage) + first_row + row_of(own_line());
    constexpr int kSameRow = 31 - (lesser(kRows, 4) - 1) * 8;
#pragma unroll
    for (int i = 0; i < (V.norms_sums() ? kRowsPerLane : 0); ++i) {
      const float sum = sum_lanes<kSameRow>(squares[i]);
      if ((lane_ & kSameRow) == 0) notes[4 * i] = sum;
    }
  }

  const Descriptor& task_;
  int lane_;
  int first_row_;
  const char* input_;
  const char* gain_;
  u32 pitch_;
  int rows_;
  int start_, end_;  ///< Columns.
  float scales_[kRowsPerLane] = {};
  u32 gathered_[kMaxGatheredRows / 32] = {};  ///< Input rows, spread over the lanes.
};

}  // namespace mpk::linear
