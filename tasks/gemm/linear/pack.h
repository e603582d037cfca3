// Moves the rows of a row-major matrix into a packed one, on the host or in a kernel.
#pragma once

#include "tasks/gemm/linear/layout.h"

namespace mpk::linear {

/// A stored cubin takes this as its parameter, so it is part of the plan format.
struct PackJob {
  const char* source;
  char* packed;
  u32 pitch;  ///< Bytes from one block to the next.
  int first_row, rows, depth;
  Interleave interleave;
  Format format;
  /// Rows of scales or zero points have each block's as they will be stored.
  enum Part : int { kValues, kScales, kZeroPoints } part;
  Deal deal;
  Padding padding;

  [[nodiscard]] MPK_HOST_DEVICE i64 source_pitch() const {
    if (part != kValues) return i64{blocks()} * block_bytes();
    return bytes_of(format.codes, depth);
  }

  /// Of one row.
  [[nodiscard]] MPK_HOST_DEVICE int block_bytes() const {
    return part == kValues   ? format.code_bytes()
           : part == kScales ? format.scale_bytes()
                             : format.zero_bytes();
  }

  [[nodiscard]] MPK_HOST_DEVICE i64 pieces() const { return i64{rows} * row_pieces(); }

  MPK_HOST_DEVICE void move(i64 index) const {
    const int row = static_cast<int>(index / row_pieces());
    const int piece = static_cast<int>(index % row_pieces());
    const char* from = source + row * source_pitch();
    const int line = packed_row(first_row + row, interleave);
    if (format.codes == kAbsent) {
      const auto* values = reinterpret_cast<const u16*>(from);
      auto* to =
          reinterpret_cast<u16*>(packed + i64{piece / 8} * pitch + chunk_offset(line, piece % 8));
      for (int i = 0; i < 8; ++i) {
        const int column = padding.source(piece * 8 + i);
        to[i] = column >= 0 && column < depth ? values[column] : 0;
      }
      return;
    }
    const int block = piece / line_words();
    const int word = piece % line_words();
    auto* to = reinterpret_cast<u32*>(packed + i64{block} * pitch);
    if (part != kValues) {
      const u32 offset = part == kScales ? format.scale_offset(line) : format.zero_offset(line);
      to[offset / 4 + word] = reinterpret_cast<const u32*>(from)[piece];
    } else {
      to[format.code_offset(line, word / 4) / 4 + word % 4] =
          dealt_word(from, block, word / 4, word % 4);
    }
  }

 private:
  [[nodiscard]] MPK_HOST_DEVICE int blocks() const { return ceil_div(depth, format.block_k()); }
  [[nodiscard]] MPK_HOST_DEVICE int line_words() const { return block_bytes() / 4; }
  /// A piece is 16 bytes of 16-bit values, or a word of anything else.
  [[nodiscard]] MPK_HOST_DEVICE int row_pieces() const {
    return format.codes == kAbsent ? ceil_div(padding.padded(depth), 8) : blocks() * line_words();
  }

  [[nodiscard]] MPK_HOST_DEVICE u32 dealt_word(const char* row, int block, int chunk,
                                               int thread) const {
    const int first = block * format.block_k() + chunk / format.chunks() * format.section_k();
    u32 word = 0;
    for (int t = 0; t < deal.count; ++t) {
      const Deal::Term& term = deal.terms[t];
      if (term.word != chunk % format.chunks()) continue;
      u32 lanes = 0;
      for (int i = 0; i * format.lane_bits < 32; ++i) {
        const int k = first + format.value_index(term.target, thread, i);
        if (k < depth)
          lanes |= format.placed(get_code(format.codes, row, k)) << i * format.lane_bits;
      }
      word |= rotated_left(lanes & term.mask, (32 - term.rotation) % 32);
    }
    return word;
  }
};

}  // namespace mpk::linear
