// One warp moves a stage's narrow activations from L2 into the ring, with their scales. A value of
// fewer bits than its MMA's lane gets a lane to itself on the way.
#pragma once

#include "tasks/gemm/linear/stager.cuh"

namespace mpk::linear {

template <Config C, Variant V>
class Stager<Staging::narrow, C, V> {
  using Pipe = Pipeline<C>;
  static constexpr Format kFormat = V.format();
  static constexpr Format kInputs{V.type, kFormat.lane_bits, kAbsent, 0};
  static constexpr int kChunkValues = 128 / kInputs.lane_bits;
  static constexpr int kBlockChunks = 8 * kFormat.sections();
  static constexpr bool kCopies = !V.unaligned && kInputs.bits() == kInputs.lane_bits;

 public:
  static constexpr int kAtOnce = 1;

  MPK_DEVICE Stager(const Descriptor& task, Thread me)
      : task_(task),
        lane_(me.lane),
        end_(lesser(task.scalars[kDepth], (task.tile.k + task.tile.depth) * kFormat.block_k())) {}

  /// Fills stage `index`, and calls `publish` with it.
  template <class Publish>
  MPK_DEVICE void run(const Pipe& pipe, const Stages<C.ring_bytes, V.stage_bytes()>& stages,
                      int index, int /*count*/, Publish publish) const {
    const Stage stage = stages[index];
    const int start = (task_.tile.k + index * V.stage_blocks) * kFormat.block_k();
    pipe.await_inputs();
    Pipe::wait(Pipe::control().granted, stage);
    move_codes(stage.address + V.stage_weight_bytes(), start);
    if constexpr (V.input_scales != kAbsent) move_scales(stage.address, start);
    publish(stage);
  }

 private:
  /// Lanes take neighbouring pieces of a row, and then the next row's.
  struct Piece {
    int row, block, index;
  };
  template <int PerBlock>
  static MPK_DEVICE Piece piece_of(u32 i) {
    return {static_cast<int>(i / PerBlock / V.stage_blocks),
            static_cast<int>(i / PerBlock % V.stage_blocks), static_cast<int>(i % PerBlock)};
  }

  MPK_DEVICE void move_codes(u32 target, int start) const {
    constexpr int kChunks = V.batch_tile * V.stage_blocks * kBlockChunks;
    constexpr int kBatch = kCopies ? lesser(8, ceil_div(kChunks, 32)) : 1;  // In one trip to L2.
#pragma unroll 1
    for (int first = lane_; first < kChunks; first += 32 * kBatch) {
      ptx::Bits128 chunks[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const Piece piece = piece_of<kBlockChunks>(first + 32 * i);
        chunks[i] = load_chunk(
            piece.row, start + piece.block * kFormat.block_k() + piece.index * kChunkValues);
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const Piece piece = piece_of<kBlockChunks>(first + 32 * i);
        if (piece.row >= V.batch_tile) continue;
        ptx::store_shared128(
            target + constant<V>().section_offset(piece.block / V.fold(), piece.index / 8) +
                chunk_offset(constant<V>().input_line(piece.block, piece.row), piece.index % 8),
            chunks[i]);
      }
    }
  }

  [[nodiscard]] MPK_DEVICE ptx::Bits128 load_chunk(int row, int column) const {
    ptx::Bits128 bits{};
    if (row >= task_.tile.rows || column >= end_) return bits;
    const char* codes =
        task_.operands[kInput].row(input_row<V>(task_, row)) + bytes_of(V.type, column);
    if (kCopies) return ptx::load128(codes);
#pragma unroll
    for (int i = 0; i < kChunkValues; ++i) {
      const int bit = i * kInputs.lane_bits;
      if (column + i < end_)
        bits.word[bit / 32] |= kInputs.placed(get_code(V.type, codes, i)) << bit % 32;
    }
    return bits;
  }

  MPK_DEVICE void move_scales(u32 stage, int start) const {
    constexpr int kWords = kFormat.scale_bytes(V.input_scales, V.input_group) / 4;
    constexpr int kPerWord =
        is_narrow(V.input_scales) ? lesser(4, kFormat.block_k() / V.input_group) : 1;
#pragma unroll 1
    for (int i = lane_; i < V.batch_tile * V.stage_blocks * kWords; i += 32) {
      const Piece piece = piece_of<kWords>(i);
      const char* scales = task_.operands[kInputScales].row(input_row<V>(task_, piece.row) /
                                                            task_.scalars[kRowsPerScale]);
      u32 word = 0;
#pragma unroll
      for (int s = 0; s < kPerWord; ++s) {
        const int column =
            start + piece.block * kFormat.block_k() + (piece.index * kPerWord + s) * V.input_group;
        if (piece.row < task_.tile.rows && column < end_)
          word |= load_scale(scales, column / task_.scalars[kColumnsPerScale]) << 8 * s;
      }
      const int line = constant<V>().input_line(piece.block, piece.row);
      ptx::store_shared32(
          stage + constant<V>().input_scale_offset(piece.block / V.fold(), line) + 4 * piece.index,
          word);
    }
  }

  static MPK_DEVICE u32 load_scale(const char* scales, int index) {
    if constexpr (is_narrow(V.input_scales)) {
      return get_code(V.input_scales, scales, index);
    } else {
      return __float_as_uint(load_element<V.input_scales>(scales, index));
    }
  }

  const Descriptor& task_;
  int lane_;
  int end_;  ///< Column.
};

}  // namespace mpk::linear
