// bf16 weights in 12 bits each, which give every value back exactly.
//
// A code is a bf16 without the top four bits of its exponent. One exact multiplication, by a power
// of two for each line of a block, makes it the weight. That covers zero, and the 15 powers of two
// up to the line's largest. Any other value is an outlier. Its code gives all but the top five bits
// of its exponent, and a patch in the header of its eight lines says which of those to flip.
//
// Eight lines with more outliers than their header holds are spilled: they lie elsewhere as plain
// rows, and the header has their address. So any matrix is exact, and only a usual one is fast.
#pragma once

#include "tasks/gemm/linear/format.h"

namespace mpk::linear::lossless {

constexpr u32 kCodeBits = 0x87ff;
constexpr int kMostPatches = 4;
/// The powers of two that a line's codes span.
constexpr int kWindow = 15;

/// With blocks of this many values: 128 or 192.
MPK_HOST_DEVICE constexpr Format format_with(int block_k) {
  return {DType::bf16, 16, kAbsent, block_k};
}

/// Three words hold four pairs of codes. The last pair fills the gaps in the others.
MPK_HOST_DEVICE constexpr u32 placed(u32 a, u32 b, u32 c, int pair) {
  if (pair < 3) return (pair == 0 ? a : pair == 1 ? b : c) & kCodeBits * 0x10001;
  return ((a << 4 | a >> 28) & 0x80078007) | (b >> 8 & 0x00780078) | (c >> 4 & 0x07800780);
}

/// Word `index` of the three that `placed` reads.
MPK_HOST_DEVICE constexpr u32 dealt(const u32 (&pairs)[4], int index) {
  const u32 last = index == 0 ? pairs[3] >> 4 | pairs[3] << 28 : pairs[3] << (index == 1 ? 8 : 4);
  return pairs[index] | (last & ~(kCodeBits * 0x10001));
}

/// A patch has 16 bits. The lowest say which value it is for, and are never all 0.
constexpr int kPlaceBits = 11;
constexpr u32 kPlaceMask = (1U << kPlaceBits) - 1;

MPK_HOST_DEVICE constexpr u32 place_of(u32 line, u32 column) {
  return (column / kBlockK + 1) << 9 | line % kRowGroup << 6 | column % kBlockK;
}
/// The bits that a patch flips in a bf16.
MPK_HOST_DEVICE constexpr u32 flips_of(u32 patch) { return patch >> 1 & 0x7c00; }

/// Of a header's patches that are not 0. They then hold an address, where a first patch has no
/// place.
MPK_HOST_DEVICE constexpr bool is_spilled(u64 patches) {
  return (static_cast<u32>(patches) & kPlaceMask) == 0;
}

struct alignas(16) Header {
  u64 factors;  ///< A byte for each line: the exponent of a bf16.
  u64 patches;  ///< From the lowest bits on.

  static MPK_HOST_DEVICE Header spilled_to(const char* rows) {
    const u64 address = reinterpret_cast<u64>(rows) << kPlaceBits;
    return {~address, address};
  }
  /// After a missed deadline a stage may hold anything, so an address counts only if it is there
  /// twice.
  [[nodiscard]] MPK_HOST_DEVICE constexpr u64 checked_patches() const {
    return !is_spilled(patches) || factors == ~patches ? patches : 0;
  }
  [[nodiscard]] MPK_HOST_DEVICE constexpr u32 factor(u32 line) const {
    return factors >> line % kRowGroup * 8 & 0xff;
  }
};
static_assert(sizeof(Header) == kHeaderBytes);

/// In its block.
MPK_HOST_DEVICE constexpr u32 header_offset(const Format& format, u32 line) {
  return format.scale_offset(line / kRowGroup * kRowGroup);
}

/// A spilled line's values.
MPK_HOST_DEVICE inline const u16* spilled_row(u64 patches, int block_k, u32 line) {
  return reinterpret_cast<const u16*>(patches >> kPlaceBits) + line % kRowGroup * block_k;
}

/// Gives the values of a block's line from `column` on, which is a multiple of eight.
MPK_HOST_DEVICE inline void restore_eight(const Format& format, const char* block, u32 line,
                                          u32 column, float (&values)[8]) {
  const auto as_float = [](u32 bf16) { return __builtin_bit_cast(float, bf16 << 16); };
  const Header header = *reinterpret_cast<const Header*>(block + header_offset(format, line));
  const auto* words =
      reinterpret_cast<const u32*>(block + format.code_offset(line, column / 32 * 3));
  const auto code = [&](u32 i) {
    constexpr int kChunkWords = kLineBytes / 4;
    const u32* own = words + i / 2;
    return placed(own[0], own[kChunkWords], own[2 * kChunkWords],
                  static_cast<int>(column / 8 % 4)) >>
           i % 2 * 16;
  };
  const float factor = as_float(header.factor(line) << 7);
  MPK_UNROLLED
  for (int i = 0; i < 8; ++i) values[i] = as_float(code(i)) * factor;
  u64 patches = header.checked_patches();
  if (patches != 0 && is_spilled(patches)) {
    MPK_UNROLLED
    for (int i = 0; i < 8; ++i)
      values[i] = as_float(spilled_row(patches, format.block_k(), line)[column + i]);
    return;
  }
  MPK_NOT_UNROLLED
  for (; patches != 0; patches >>= 16) {
    const auto patch = static_cast<u32>(patches);
    MPK_UNROLLED
    for (int i = 0; i < 8; ++i) {
      if ((patch & kPlaceMask) == place_of(line, column) + i)
        values[i] = as_float(__builtin_bit_cast(u32, values[i]) >> 16 ^ flips_of(patch));
    }
  }
}

}  // namespace mpk::linear::lossless
