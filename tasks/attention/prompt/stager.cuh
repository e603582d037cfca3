// One stager warp copies an item's queries and keys into the ring, and the other its values.
#pragma once

#include "tasks/attention/prompt/params.h"
#include "tasks/common/elements.cuh"
#include "tasks/ptx/copy.cuh"

namespace mpk::prompt {

template <Config C, Variant V>
class Stager {
  using Pipe = Pipeline<C>;
  static constexpr attention::Variant kShape = V.heads.shape;
  static constexpr int kPieceKeys = lesser(V.tile_keys, kPageTokens);  ///< That lie together.
  static constexpr int kPieces = V.tile_keys / kPieceKeys;
  static constexpr u32 kPieceBytes = kPieceKeys * linear::kLineBytes;
  static constexpr int kLaneKeys = 32 * kPageTokens;
  static_assert(kWideStagerWarps == 2);

 public:
  static MPK_DEVICE void run(Pipe& pipe, const Descriptor& task, Thread me) {
    using namespace attention;
    const Item item = Item::of(task.tile);
    const bool moves_values = me.warp != kMathWarps;
    const auto load_pages = [&](int key) {
      const int own = key + me.lane * kPageTokens;
      if (own < item.first_key || own >= item.end_key) return 0;
      return load_integer(task.operands[kPages],
                          task.scalars[kSequence] * task.scalars[kTablePages] + own / kPageTokens);
    };
    const int start = item.first_tile_key(constant<V>());
    int pages = load_pages(start);
    pipe.await_inputs();
    if constexpr (C.bulk_copy) ptx::fence_async_global();
#pragma unroll 1
    for (int block = 0; block < kShape.blocks(); ++block) {
      const Stage stage = pipe.next_stage(V.query_stage_bytes());
      if (!moves_values) move_queries(task, stage, block);
    }
    Operand cache = task.operands[moves_values ? kValueCache : kKeyCache];
    cache.address = reinterpret_cast<u64>(cache.row(item.head * kShape.width() / linear::kBlockK));
#pragma unroll 1
    for (int first = start; first < item.end_key; first += kLaneKeys) {
      const int checked = Pipe::checked_index(task, pages, task.scalars[kPoolPages]);
      pages = load_pages(first + kLaneKeys);
#pragma unroll 1
      for (int offset = 0; offset < lesser(item.end_key - first, kLaneKeys);
           offset += V.tile_keys) {
        Stage stage = pipe.next_stage(V.stage_bytes());
        if (const Stage values = pipe.next_stage(V.stage_bytes()); moves_values) stage = values;
        Piece pieces[kPieces];
#pragma unroll
        for (int i = 0; i < kPieces; ++i) {
          const u32 own = offset + i * kPieceKeys;
          const int key = first + static_cast<int>(own);
          pieces[i].offset = (__shfl_sync(kAllLanes, checked, own / kPageTokens) * kPageTokens +
                              own % kPageTokens) *
                             linear::kLineBytes;
          pieces[i].bytes =
              key < item.first_key
                  ? 0
                  : greater(0, lesser(kPieceKeys, item.end_key - key)) * linear::kLineBytes;
        }
        move_tile(stage, cache, pieces, moves_values);
      }
    }
  }

 private:
  struct Piece {
    u32 offset, bytes;  ///< In a block of the cache.
  };

  static MPK_DEVICE void move_queries(const Descriptor& task, const Stage& stage, int block) {
    const Item item = Item::of(task.tile);
    const u32 bytes = item.queries * linear::kLineBytes;
    const char* from =
        task.operands[append::kPackedQueries].row(item.head * kShape.blocks() + block) +
        static_cast<u64>(item.first_line(constant<V>())) * linear::kLineBytes;
    Pipe::wait(Pipe::control().granted, stage);
    fill(stage, bytes, [&](auto copy) { copy(0, from, bytes); });
  }

  static MPK_DEVICE void move_tile(const Stage& stage, const Operand& cache,
                                   const Piece (&pieces)[kPieces], bool moves_values) {
    const u32 total = pieces[0].bytes + (kPieces > 1 ? pieces[kPieces - 1].bytes : 0);
    Pipe::wait(Pipe::control().granted, stage);
    if (kShape.fp8_cache && moves_values) {  // The math warps fill it from the stage of the keys.
      Pipe::publish(stage);
      return;
    }
    if (moves_values && total < V.block_bytes()) clear(stage, pieces);
    fill(stage, total * kShape.blocks(), [&](auto copy) {
#pragma unroll
      for (int i = 0; i < kPieces * kShape.blocks(); ++i) {
        const Piece& piece = pieces[i % kPieces];
        if (piece.bytes > 0)
          copy(i * kPieceBytes, cache.row(i / kPieces) + piece.offset, piece.bytes);
      }
    });
  }

  /// A weight of zero would not cancel a NaN that lies where a value is missing.
  static MPK_DEVICE void clear(const Stage& stage, const Piece (&pieces)[kPieces]) {
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
#pragma unroll 1
      for (u32 own = pieces[i].bytes + lane_index() * 16; own < kPieceBytes; own += 32 * 16) {
#pragma unroll
        for (int block = 0; block < kShape.blocks(); ++block)
          ptx::store_shared128(stage.address + block * V.block_bytes() + i * kPieceBytes + own, {});
      }
    }
    if constexpr (C.bulk_copy) ptx::fence_async_shared();
    __syncwarp();
  }

  /// `copies(copy)` calls `copy(offset, source, bytes)` for runs of `total` bytes in all.
  template <class Copies>
  static MPK_DEVICE void fill(const Stage& stage, u32 total, Copies copies) {
    u64& staged = Pipe::control().staged[stage.slot()];
    if constexpr (C.bulk_copy) {
      if (ptx::elect_one()) {
        ptx::arrive_expecting(staged, total);
        copies([&](u32 offset, const char* from, u32 bytes) {
          ptx::bulk_copy(stage.address + offset, from, bytes, staged);
        });
      }
    } else {
      copies([&](u32 offset, const char* from, u32 bytes) {
#pragma unroll 4
        for (u32 own = lane_index() * 16; own < bytes; own += 32 * 16)
          ptx::async_copy16(stage.address + offset + own, from + own);
      });
      ptx::hold_for_copies(staged);
      Pipe::publish(stage);
    }
  }
};

}  // namespace mpk::prompt
