// How a matrix of narrow numbers lies in memory, and how its codes reach a tensor core.
//
// As with 16-bit weights, a block of K holds one line for each row. Here eight lines lie together:
// first their codes, as matrices of 8 x 16 bytes that ldmatrix and WGMMA read with no swizzle, and
// then each line's scales, and any zero points. So one copy brings a tile all of those.
#pragma once

#include "tasks/formats/narrow.h"

namespace mpk::linear {

constexpr int kBlockK = 64;  ///< Of 16-bit weights.
constexpr int kLineBytes = 128;
constexpr int kRowGroup = 8;
/// Of each row, a thread holds this many registers for the four MMAs over one line of inputs.
constexpr int kLineRegisters = 8;

/// What eight lines of lossless codes share in each block: see lossless.h.
constexpr int kHeaderBytes = 16;

/// Scales of a byte, and those of integers, stay as they are. Others become f32.
MPK_HOST_DEVICE constexpr DType stored_scale(DType type, DType codes = kAbsent) {
  return type == kAbsent || is_narrow(type) || codes == DType::int4 ? type : DType::f32;
}

/// FP8, FP6 or FP4.
MPK_HOST_DEVICE constexpr bool is_code(DType type) {
  return is_narrow(type) && type < DType::ue8m0;
}

/// Whether a task can apply one scale of this type to each `group` values, or there are none.
MPK_HOST_DEVICE constexpr bool are_scales(DType type, int group) {
  if (type == kAbsent) return group == 0;
  const bool known = is_float(type) || type == DType::fp8_e4m3 || type == DType::ue8m0;
  return known && (group == 16 || group == 32 || group == 128);
}

struct Format {
  DType codes{};        ///< Absent for plain 16-bit weights, and bf16 for lossless ones.
  int lane_bits = 16;   ///< That a value takes in an MMA's register: 16, 8 or 4.
  DType scales{};       ///< Of those that vary along K, as stored,
  int group = 0;        ///< and the values that share one. A lossless block is one group.
  int zero_points = 0;  ///< Whether integers have one beside each of those scales.

  [[nodiscard]] MPK_HOST_DEVICE constexpr bool is_lossless() const { return codes == DType::bf16; }

  [[nodiscard]] MPK_HOST_DEVICE constexpr bool is_valid() const {
    if (codes == DType::int4) {
      const bool has_groups = group == 16 || group == 32 || group == 64 || group == 128;
      return lane_bits == 16 &&
             (scales == kAbsent ? group == 0 && !zero_points : is_float(scales) && has_groups);
    }
    if (zero_points) return false;
    if (codes == kAbsent || is_lossless()) {
      return lane_bits == 16 && scales == kAbsent &&
             (is_lossless() ? group == 128 || group == 192 : group == 0);
    }
    return is_code(codes) &&
           (lane_bits == 16 || lane_bits == 8 || (lane_bits == 4 && bits() == 4)) &&
           are_scales(scales, group) && scales == stored_scale(scales);
  }

  [[nodiscard]] MPK_HOST_DEVICE constexpr int bits() const {
    return is_lossless() ? 12 : bits_of(codes);
  }
  [[nodiscard]] MPK_HOST_DEVICE constexpr int block_k() const {
    if (is_lossless()) return group;
    return codes == kAbsent ? kBlockK : bits() == 4 ? 256 : 128;
  }
  [[nodiscard]] MPK_HOST_DEVICE constexpr int code_bytes() const { return block_k() * bits() / 8; }
  /// What a row takes for a block, with one of this type for each so many values.
  [[nodiscard]] MPK_HOST_DEVICE constexpr int bytes_for(DType type, int values) const {
    return type == kAbsent ? 0 : round_up(block_k() / values * bits_of(type), 32) / 8;
  }
  [[nodiscard]] MPK_HOST_DEVICE constexpr int scale_bytes() const {
    return bytes_for(scales, group);
  }
  /// Those of an input.
  [[nodiscard]] MPK_HOST_DEVICE constexpr int scale_bytes(DType type, int values) const {
    return bytes_for(stored_scale(type), values);
  }
  [[nodiscard]] MPK_HOST_DEVICE constexpr int zero_bytes() const {
    return zero_points ? bytes_for(codes, group) : 0;
  }
  [[nodiscard]] MPK_HOST_DEVICE constexpr int line_bytes() const {
    return code_bytes() + scale_bytes() + zero_bytes() +
           (is_lossless() ? kHeaderBytes / kRowGroup : 0);
  }

  /// A section is the part of a block that meets one 128-byte line of inputs.
  [[nodiscard]] MPK_HOST_DEVICE constexpr int section_k() const {
    return kLineBytes * 8 / lane_bits;
  }
  [[nodiscard]] MPK_HOST_DEVICE constexpr int sections() const { return block_k() / section_k(); }
  /// The 16-byte chunks of a line's section. Thread t of a quad gets word t of each.
  [[nodiscard]] MPK_HOST_DEVICE constexpr int chunks() const {
    return kLineRegisters * bits() / lane_bits;
  }

  // Offsets in a block.
  [[nodiscard]] MPK_HOST_DEVICE constexpr u32 code_offset(u32 line, u32 chunk) const {
    return line / 8 * 8 * line_bytes() + chunk * 128 + line % 8 * 16;
  }
  [[nodiscard]] MPK_HOST_DEVICE constexpr u32 scale_offset(u32 line) const {
    return line / 8 * 8 * line_bytes() + 8 * code_bytes() + line % 8 * scale_bytes();
  }
  [[nodiscard]] MPK_HOST_DEVICE constexpr u32 zero_offset(u32 line) const {
    return (line / 8 + 1) * 8 * line_bytes() - (8 - line % 8) * zero_bytes();
  }

  /// The place in its section of value i in register r of thread t, as the MMAs have it.
  [[nodiscard]] MPK_HOST_DEVICE constexpr int value_index(int r, int t, int i) const {
    return (r * 4 + t) * (32 / lane_bits) + i;
  }

  /// A code's bits in its lane. In 16 bits they make a bf16 that is too small by a power of two.
  /// An integer's are the lowest.
  [[nodiscard]] MPK_HOST_DEVICE constexpr u32 placed(u32 code) const {
    if (codes == DType::int4) return code;
    const u32 sign = format_of(codes).sign();
    if (lane_bits == 16)
      return (code & sign) << (16 - bits()) | (code & (sign - 1)) << low_bit(codes, lane_bits);
    return code << low_bit(codes, lane_bits);
  }
};

/// `by` is from 0 to 31.
template <class Word>
MPK_HOST_DEVICE constexpr Word rotated_left(Word bits, int by) {
  return bits << by | bits >> (32 - by) % 32;
}

constexpr int kMostTerms = 32;

/// Which bits of a thread's words make up each of its registers. The packer deals the bits out so
/// that few rotations and masks put them in place. Where a value fills its lane, nothing moves.
///
/// A stored plan's kernel relies on this order, so it is part of the plan format.
struct Deal {
  struct Term {
    int target, word, rotation;
    u32 mask;  ///< After the rotation.

    /// Rotates a word. A shift is used where it will do, since more of an SM's units have one.
    [[nodiscard]] MPK_HOST_DEVICE constexpr u32 move(u32 bits) const {
      const u32 wrapped = (1U << rotation) - 1;
      return (mask & wrapped) == 0 ? bits << rotation : rotated_left(bits, rotation);
    }
  };
  Term terms[kMostTerms];
  int count;
};

/// Gives each register in turn the free bits that one rotation, by a multiple of `step`, brings the
/// most of, until it is full.
MPK_HOST_DEVICE constexpr Deal deal_in_steps(const Format& format, int step) {
  const u32 each_lane = 0xffffffffU / ((1U << format.lane_bits) - 1);
  u32 taken[kLineRegisters] = {};
  Deal deal{};
  for (int r = 0; r < kLineRegisters; ++r) {
    for (u32 needed = format.placed((1U << format.bits()) - 1) * each_lane; needed != 0;) {
      Deal::Term best{};
      int most = 0;
      for (int word = 0; word < format.chunks(); ++word) {
        for (int rotation = 0; rotation < format.lane_bits; rotation += step) {
          const u32 mask = rotated_left(~taken[word], rotation) & needed;
          int count = 0;
          for (u32 rest = mask; rest != 0; rest &= rest - 1) ++count;
          if (count > most) best = {r, word, rotation, mask};
          most = greater(most, count);
        }
      }
      if (most == 0) return {.count = kMostTerms + 1};
      needed &= ~best.mask;
      taken[best.word] |= rotated_left(best.mask, (32 - best.rotation) % 32);
      deal.terms[deal.count++] = best;
    }
  }
  return deal;
}

MPK_HOST_DEVICE constexpr Deal deal_of(const Format& format) {
  if (format.is_lossless()) return {};  // See lossless::deal.
  const Deal any = deal_in_steps(format, 1);
  const Deal even = deal_in_steps(format, 2);
  return even.count < any.count ? even : any;
}

}  // namespace mpk::linear
