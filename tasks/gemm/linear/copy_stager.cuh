// One warp, or two that halve its rows, copy a stage of many activation rows from L2 into the ring.
//
// Loads into registers wait in L1, which beside the ring has room for only about 12 KB of them.
// Asynchronous copies do not. A fused norm then multiplies the values by its gain where they lie.
// Eight lanes cover a line, so a warp covers four rows at a time.
#pragma once

#include "tasks/gemm/linear/stager.cuh"
#include "tasks/ptx/copy.cuh"

namespace mpk::linear {

template <Config C, Variant V>
class Stager<Staging::copies, C, V> {
  using Pipe = Pipeline<C>;
  static constexpr int kRows = V.batch_tile / V.stager_team();
  static constexpr int kBlockSections = V.format().sections();
  static constexpr int kSections = V.stage_blocks * kBlockSections;
  /// Rows that a warp normalises together, for about eight chunks in each lane.
  static constexpr int kPassRows = lesser(kRows, kSections <= 2 ? 16 : 8);

 public:
  static constexpr int kAtOnce = 1;

  MPK_DEVICE Stager(const Descriptor& task, Thread me)
      : task_(task), lane_(me.lane), first_row_(me.warp % V.stager_team() * kRows) {
#pragma unroll
    for (int i = 0; i < (V.gathers ? ceil_div(kRows, 32) : 0); ++i)
      gathered_[i] = input_row<V>(task, first_row_ + 32 * i + me.lane);
  }

  /// Fills stage `index`, and calls `publish` with it.
  template <class Publish>
  MPK_DEVICE void run(const Pipe& pipe, const Stages<C.ring_bytes, V.stage_bytes()>& stages,
                      int index, int /*count*/, Publish publish) const {
    constexpr int kWeightK = V.format().block_k();
    const Stage stage = stages[index];
    const Tile& tile = task_.tile;
    const int column = (tile.k + index * V.stage_blocks) * kWeightK + lane_ % 8 * 8;
    const int columns_left =
        lesser(task_.scalars[kDepth], (tile.k + tile.depth) * kWeightK) - column;
    pipe.await_inputs();
    Pipe::wait(Pipe::control().granted, stage);
    copy(stage, column, columns_left);
    if constexpr (V.norm) {
      ptx::Bits128 gains[kSections] = {};
#pragma unroll
      for (int s = 0; s < kSections; ++s) {
        if (s * kBlockK < columns_left)
          gains[s] = ptx::load128(task_.operands[kGain].row(0) + 2 * (i64{column} + s * kBlockK));
      }
      ptx::wait_for_copies();
#pragma unroll 1
      for (int row = first_row_; row < first_row_ + kRows; row += kPassRows)
        normalise(stage, row, gains);
    } else {
      ptx::wait_for_copies();
    }
    publish(stage);
  }

 private:
  /// Of this lane's chunk in the four rows from `eight + more` on. The first is a multiple of
  /// eight.
  [[nodiscard]] MPK_DEVICE u32 address(const Stage& stage, int section, int eight, int more) const {
    const int block = section / kBlockSections;
    return stage.address + V.stage_weight_bytes() +
           constant<V>().section_offset(block / V.fold(), section % kBlockSections) +
           constant<V>().input_line(block, eight + more / 8 * 8) * kLineBytes +
           chunk_offset(more % 8 + lane_ / 8, lane_ % 8);
  }

  /// Past the tile's rows or its K, the values are zero.
  MPK_DEVICE void copy(const Stage& stage, int column, int columns_left) const {
    Operand input = task_.operands[kInput];
    input.address += 2 * i64{column};
    const int rows_left = task_.tile.rows - first_row_ - lane_ / 8;
    const char* next = input.row(task_.tile.row + first_row_ + lane_ / 8);
#pragma unroll
    for (int row = 0; row < kRows; row += 4, next += u64{4} * input.pitch) {
      if constexpr (V.gathers != 0)
        next = input.row(__shfl_sync(kAllLanes, gathered_[row / 32], row % 32 + lane_ / 8));
#pragma unroll
      for (int s = 0; s < kSections; ++s) {
        ptx::async_copy16(address(stage, s, first_row_, row), next + s * kLineBytes,
                          row < rows_left && s * kBlockK < columns_left);
      }
    }
  }

  /// Each lane changes the chunks that it copied. The rows' sums of squares go to the stage's
  /// notes.
  MPK_DEVICE void normalise(const Stage& stage, int first_row,
                            const ptx::Bits128 (&gains)[kSections]) const {
    constexpr int kAtOnce = lesser(kSections, 4);
    float squares[kPassRows / 4] = {};
#pragma unroll
    for (int first = 0; first < kSections; first += kAtOnce) {
      ptx::Bits128 values[kPassRows / 4][kAtOnce];
      const int count = kPassRows / 4 * lesser(kAtOnce, kSections - first);
      const auto own = [&](int i) -> auto& {
        return values[i % (kPassRows / 4)][i / (kPassRows / 4)];
      };
      const auto place = [&](int i) {
        return address(stage, first + i / (kPassRows / 4), first_row, i % (kPassRows / 4) * 4);
      };
#pragma unroll
      for (int i = 0; i < count; ++i) own(i) = ptx::load_shared128(place(i));
#pragma unroll
      for (int i = 0; i < count; ++i) {
        apply_gain<V>(own(i), gains[first + i / (kPassRows / 4)], squares[i % (kPassRows / 4)]);
        ptx::store_shared128(place(i), own(i));
      }
    }
#pragma unroll
    for (int i = 0; i < kPassRows / 4; ++i) {
      const float sum = sum_lanes<7>(squares[i]);
      if (lane_ % 8 == 0) Pipe::notes(stage)[first_row + 4 * i + lane_ / 8] = sum;
    }
  }

  const Descriptor& task_;
  int lane_;
  int first_row_;
  u32 gathered_[kMaxGatheredRows / 32] = {};  ///< Input rows, spread over the lanes.
};

}  // namespace mpk::linear
