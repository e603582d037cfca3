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

constexpr int kMostPatches = 4;
/// The powers of two that a line's codes span.
constexpr int kWindow = 15;

/// With blocks of this many values: 128 or 192.
MPK_HOST_DEVICE constexpr Format format_with(int block_k) {
  return {DType::bf16, 16, kAbsent, block_k};
}

/// A thread's eight codes take three words: the low bytes of four, those of the others, and the
/// rest. This gives the high bytes of the first or the second four, from that last word.
MPK_HOST_DEVICE constexpr u32 high_bytes(u32 rest, int four) {
  return (four == 0 ? rest : rest << 4 | rest >> 28) & 0x87878787;
}

/// Adds code `index` of the eight to their words.
MPK_HOST_DEVICE constexpr void deal(u32 (&words)[3], int index, u32 code) {
  words[index / 4] |= (code & 0xff) << index % 4 * 8;
  const u32 high = code >> 8 << index % 4 * 8;
  words[2] |= index < 4 ? high : high >> 4 | high << 28;
}

/// A patch has 16 bits. The lowest say which value it is for. From the top, they give its section
/// plus one, its register, the lane that has it, and its half of that register.
constexpr int kPlaceBits = 11;
constexpr u32 kPlaceMask = (1U << kPlaceBits) - 1;
constexpr u32 kOwnerMask = 0x63e;  ///< The section and the lane.

MPK_HOST_DEVICE constexpr u32 place_of(u32 line, u32 column) {
  return (column + kBlockK) / 8 << 6 | line % kRowGroup << 3 | column % 8;
}
/// The bits that a patch flips in a bf16. There is always one.
MPK_HOST_DEVICE constexpr u32 flips_of(u32 patch) { return patch >> 1 & 0x7c00; }

/// In place of a first patch, this says that the other bits are an address. It flips nothing, and
/// has a bit in common with every section's places.
constexpr u32 kSpilled = 3 << 9;

MPK_HOST_DEVICE constexpr bool is_spilled(u64 patches) {
  return static_cast<u16>(patches) == kSpilled;
}

struct alignas(16) Header {
  u64 factors;  ///< A byte for each line: the exponent of a bf16.
  u64 patches;  ///< From the lowest bits on.

  /// After a missed deadline a stage may hold anything, so an address counts only if it is there
  /// twice.
  static MPK_HOST_DEVICE constexpr Header spilled_to(u64 address) {
    const u64 patches = address / 16 << 16 | kSpilled;
    return {~patches, patches};
  }
  static MPK_HOST_DEVICE constexpr u64 address_in(u64 patches) { return (patches >> 16) * 16; }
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
  return reinterpret_cast<const u16*>(Header::address_in(patches)) + line % kRowGroup * block_k;
}

/// Gives the values of a block's line from `column` on, which is a multiple of eight.
MPK_HOST_DEVICE inline void restore_eight(const Format& format, const char* block, u32 line,
                                          u32 column, float (&values)[8]) {
  const auto as_float = [](u32 bf16) { return __builtin_bit_cast(float, bf16 << 16); };
  const Header header = *reinterpret_cast<const Header*>(block + header_offset(format, line));
  const auto* words =
      reinterpret_cast<const u32*>(block + format.code_offset(line, column / 32 * 3));
  const u32 pair = column / 8 % 4;
  const auto code = [&](u32 i) {
    constexpr int kChunkWords = kLineBytes / 4;
    const u32* own = words + i / 2;
    const u32 shift = pair % 2 * 16 + i % 2 * 8;
    const u32 high = high_bytes(own[2 * kChunkWords], static_cast<int>(pair / 2)) >> shift;
    return high << 8 | (own[pair / 2 * kChunkWords] >> shift & 0xff);
  };
  const float factor = as_float(header.factor(line) << 7);
  MPK_UNROLLED
  for (int i = 0; i < 8; ++i) values[i] = as_float(code(i)) * factor;
  u64 patches = header.patches;
  if (is_spilled(patches) && header.factors == ~patches) {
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
