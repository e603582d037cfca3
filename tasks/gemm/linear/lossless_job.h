// Packs the rows of a bf16 matrix losslessly, on the host or in a kernel.
#pragma once

#include "tasks/gemm/linear/layout.h"
#include "tasks/gemm/linear/lossless.h"

namespace mpk::linear::lossless {

/// A stored cubin takes this as its parameter, so it is part of the plan format.
///
/// A piece is eight lines of a block. A first pass packs them, and numbers those that spill. If any
/// does, a second pass is given room for those, and moves them there.
struct PackJob {
  const char* source;
  char* packed;
  u32 pitch;      ///< Bytes from one block to the next.
  int first_row;  ///< A multiple of eight.
  int rows, depth;
  Interleave interleave;
  int block_k;
  u32* spill_count;
  char* spills;  ///< Null in the first pass.

  [[nodiscard]] MPK_HOST_DEVICE i64 source_pitch() const { return i64{2} * depth; }
  [[nodiscard]] MPK_HOST_DEVICE i64 spill_bytes() const { return i64{2} * kRowGroup * block_k; }
  [[nodiscard]] MPK_HOST_DEVICE i64 pieces() const {
    return i64{ceil_div(rows, kRowGroup)} * ceil_div(depth, block_k);
  }

  /// `count_spill()` adds one to `*spill_count` atomically, and gives what it was.
  template <class CountSpill>
  MPK_HOST_DEVICE void run(i64 piece, CountSpill count_spill) const {
    const Format format = format_with(block_k);
    const int blocks = ceil_div(depth, block_k);
    const int row = static_cast<int>(piece / blocks) * kRowGroup;
    const int block = static_cast<int>(piece % blocks);
    char* lines = packed + i64{block} * pitch +
                  format.code_offset(packed_row(first_row + row, interleave), 0);
    Header& header = *reinterpret_cast<Header*>(lines + header_offset(format, 0));
    if (spills != nullptr) {
      if (is_spilled(header.patches))
        header = spill(row, block, spills + Header::address_in(header.patches));
      return;
    }
    Header own{};
    int outliers = 0;
    for (int line = 0; line < kRowGroup; ++line)
      pack_line(line_of(row + line, block), line, lines, own, outliers);
    header = outliers <= kMostPatches ? own : Header::spilled_to(count_spill() * spill_bytes());
  }

 private:
  /// Past the matrix its values are zero.
  struct Line {
    const u16* values;
    int count;

    MPK_HOST_DEVICE u32 operator[](int column) const { return column < count ? values[column] : 0; }
  };

  static constexpr u32 kOutlier = ~0U;

  static MPK_HOST_DEVICE constexpr int exponent_of(u32 value) {
    return static_cast<int>(value >> 7 & 0xff);
  }

  /// The code that gives a value when it is multiplied by 2^shift, or kOutlier.
  static MPK_HOST_DEVICE constexpr u32 code_of(u32 value, int shift) {
    const int exponent = exponent_of(value);
    if (exponent > shift) return exponent - shift <= kWindow ? value - (shift << 7) : kOutlier;
    const u32 mantissa = (value & 0x7f) | (exponent > 0 ? 0x80 : 0);
    const int lost = lesser(shift + 1 - greater(exponent, 1), 8);
    return mantissa >> lost << lost == mantissa ? (value & 0x8000) | mantissa >> lost : kOutlier;
  }

  /// The window ends at the line's largest value, unless that lies far above all the others.
  [[nodiscard]] static MPK_HOST_DEVICE int shift_of(const Line& line) {
    constexpr int kFar = 4;
    int largest = 0;
    int second = 0;
    for (int column = 0; column < line.count; ++column) {
      const int exponent = exponent_of(line[column]);
      second = greater(second, lesser(largest, exponent));
      largest = greater(largest, exponent);
    }
    const int top = largest - second > kFar && second > 0 ? second : largest;
    return lesser(greater(top - kWindow, 0), 127);
  }

  [[nodiscard]] MPK_HOST_DEVICE Line line_of(int row, int block) const {
    if (row >= rows) return {};
    return {reinterpret_cast<const u16*>(source + row * source_pitch()) + block * block_k,
            lesser(block_k, depth - block * block_k)};
  }

  MPK_HOST_DEVICE void pack_line(const Line& values, int line, char* lines, Header& header,
                                 int& outliers) const {
    const int shift = shift_of(values);
    header.factors |= static_cast<u64>(shift + 127) << 8 * line;
    MPK_NOT_UNROLLED
    for (int i = 0; i < block_k / 8; ++i) {  // Thread i % 4 of a quad gets these eight codes.
      u32 words[3] = {};
      MPK_UNROLLED
      for (int v = 0; v < 8; ++v) {
        const int column = i / 4 * 32 + v / 2 * 8 + i % 4 * 2 + v % 2;
        const u32 value = values[column];
        u32 code = code_of(value, shift);
        if (code == kOutlier) {
          const int exponent = 1 + ((exponent_of(value) - shift - 1) & 7);
          const u32 flips = (exponent_of(value) ^ (exponent + shift)) / 8;
          code = (value & 0x807f) | exponent << 7;
          header.patches = header.patches << 16 | flips << kPlaceBits | place_of(line, column);
          ++outliers;
        }
        deal(words, v, code);
      }
      MPK_UNROLLED
      for (int w = 0; w < 3; ++w) {
        char* chunk = lines + format_with(block_k).code_offset(line, i / 4 * 3 + w);
        reinterpret_cast<u32*>(chunk)[i % 4] = words[w];
      }
    }
  }

  [[nodiscard]] MPK_HOST_DEVICE Header spill(int row, int block, char* place) const {
    for (int line = 0; line < kRowGroup; ++line) {
      const Line values = line_of(row + line, block);
      for (int column = 0; column < block_k; ++column)
        reinterpret_cast<u16*>(place)[line * block_k + column] = static_cast<u16>(values[column]);
    }
    return Header::spilled_to(reinterpret_cast<u64>(place));
  }
};

}  // namespace mpk::linear::lossless
