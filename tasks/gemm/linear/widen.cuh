// Narrow weights become 16-bit ones in registers. A code's bits, in a bf16's places, are its value
// times a tiny power of two, and one exact multiplication undoes that, for subnormals too.
// A NaN comes out finite here, so the packer marks its row: see Packing::nan_marks.
#pragma once

#include "tasks/gemm/linear/lossless.h"
#include "tasks/gemm/linear/product.cuh"
#include "tasks/ptx/mma.cuh"
#include "tasks/ptx/narrow_mma.cuh"

namespace mpk::linear {

/// Weights that are scaled as they widen stay this many powers of two too small, for their factor
/// to fit a bf16.
constexpr int kWidenedHeadroom = 8;

/// These make an integer plus 8 the mantissa of a float whose last bit is worth 1.
template <DType T>
constexpr u32 kIntegerFlips = T == DType::bf16 ? 0x43084308 : 0x64086408;

/// Sixteen lines of a section, for four MMAs.
struct Fragments {
  ptx::Bits128 step[4];

  /// A thread's register r of its row h.
  MPK_DEVICE u32& at(int h, int r) { return step[r / 2].word[r % 2 * 2 + h]; }
};

/// A thread's words of one section, for its two rows of the 16 from `line` on.
template <Variant V>
class Words {
  static constexpr Format kFormat = V.format();
  static constexpr Deal kDeal = deal_of(kFormat);
  static_assert(V.weights != DType::int4 || kDeal.count == kLineRegisters, "one term for each");

 public:
  Words() = default;
  MPK_DEVICE Words(u32 weights, u32 line, int lane, int section) {
#pragma unroll
    for (int c = 0; c < kFormat.chunks(); c += 2) {
      const u32 own =
          kFormat.code_offset(line + lane % 16, c + 1 < kFormat.chunks() ? lane / 16 : 0);
      const ptx::Bits128 bits = ptx::load_matrices(
          weights + own + kFormat.code_offset(0, section * kFormat.chunks() + c));
#pragma unroll
      for (int i = 0; i < 4; ++i) at_[i % 2][c + i / 2] = bits.word[i];
    }
  }

  /// Register `target` of row h.
  template <int Term = 0>
  [[nodiscard]] MPK_DEVICE u32 lanes(int h, int target) const {
    if constexpr (kFormat.is_lossless()) {
      const u32* words = at_[h] + target / 4 * 3;
      const int four = target % 4 / 2;
      return __byte_perm(words[four], lossless::high_bytes(words[2], four),
                         target % 2 == 0 ? 0x5140 : 0x7362);
    } else if constexpr (Term == kDeal.count) {
      return 0;
    } else {
      constexpr Deal::Term kTerm = kDeal.terms[Term];
      const u32 word = kTerm.move(at_[h][kTerm.word]);
      const u32 part = V.weights == DType::int4
                           ? ptx::masked_xor(word, kTerm.mask, kIntegerFlips<V.type>)
                           : word & kTerm.mask;
      return (kTerm.target == target ? part : 0) | lanes<Term + 1>(h, target);
    }
  }

 private:
  u32 at_[2][round_up(kFormat.chunks(), 2)];
};

/// For one thread, the two rows of a 16-row MMA tile in one step.
template <Variant V, DType Codes = V.weights>
class Widener {
  static constexpr Format kFormat = V.format();
  static constexpr int kExponent = 127 - format_of(V.weights).bias();

 public:
  Widener() = default;
  /// Thread t of a quad prepares the factors for the rows' scales 4 t to 4 t + 3.
  MPK_DEVICE Widener(u32 weights, u32 line, int lane, LiveHalves /*live*/) {
#pragma unroll
    for (int h = 0; h < (V.scales_as_it_widens() ? 2 : 0); ++h) {
      const u32 codes =
          ptx::load_shared<4>(weights + kFormat.scale_offset(line) + h * kFormat.code_offset(8, 0) +
                              lane % greater(kFormat.scale_bytes() / 4, 1) * 4);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        own_[h][i] = ptx::times_power_of_two(ptx::widen_finite_pair<DType::fp8_e4m3, 8>(codes, i),
                                             kExponent - kWidenedHeadroom);
      }
    }
  }

  /// Fetches the factors of a section from the thread that has them.
  MPK_DEVICE void start(int section) {
#pragma unroll
    for (int i = 0; i < (V.scales_as_it_widens() ? 4 : 0); ++i) {
      const int owner = section * kFormat.section_k() / V.group / 4;
      factors_[i / 2][i % 2] = __shfl_sync(kAllLanes, own_[i / 2][i % 2], owner, 4);
    }
  }

  /// Two weights of row h, at k in the block.
  [[nodiscard]] MPK_DEVICE u32 operator()(u32 placed, int h, int k) const {
    u32 pair = 0;
    if constexpr (V.scales_as_it_widens()) {
      const int scale = k / V.group % 4;
      pair = ptx::multiply_pairs<DType::bf16>(placed,
                                              ptx::half_twice(factors_[h][scale % 2], scale / 2));
    } else {
      pair = ptx::times_power_of_two(placed, kExponent);
    }
    if constexpr (V.type == DType::bf16) return pair;
    return ptx::make_pair<DType::f16>(ptx::low_half<DType::bf16>(pair),
                                      ptx::high_half<DType::bf16>(pair));
  }

 private:
  u32 own_[2][2] = {};
  u32 factors_[2][2] = {};
};

/// `Words` has made each integer a float, by kIntegerFlips. Its zero point becomes one in the same
/// way, and their difference is exact.
template <Variant V>
class Widener<V, DType::int4> {
  static constexpr Format kFormat = V.format();
  static constexpr int kZeroWords = kFormat.zero_bytes() / 4;

 public:
  Widener() = default;
  MPK_DEVICE Widener(u32 weights, u32 line, int /*lane*/, LiveHalves /*live*/) {
#pragma unroll
    for (int i = 0; i < 2 * kZeroWords; ++i) {
      zeros_[i % 2][i / 2] = ptx::load_shared<4>(weights + kFormat.zero_offset(line) +
                                                 kFormat.code_offset(i % 2 * 8, 0) + i / 2 * 4);
    }
  }

  MPK_DEVICE void start(int /*section*/) {}

  [[nodiscard]] MPK_DEVICE u32 operator()(u32 placed, int h, int k) const {
    u32 zero = 0;
    if constexpr (kZeroWords > 0) {
      static_assert(kZeroWords <= 2);
      const u32 word = k / V.group < 8 ? zeros_[h][0] : zeros_[h][kZeroWords - 1];
      zero = (word >> k / V.group % 8 * 4 & 15) * 0x10001;
    }
    return ptx::add_pairs<V.type>(placed, zero ^ kIntegerFlips<V.type> ^ 0x80008000U);
  }

 private:
  u32 zeros_[2][greater(kZeroWords, 1)] = {};
};

template <Variant V>
class Widener<V, DType::bf16> {
  static constexpr Format kFormat = V.format();

 public:
  Widener() = default;
  MPK_DEVICE Widener(u32 weights, u32 line, int lane, LiveHalves live) : lane_(lane), live_(live) {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const u32 header = weights + lossless::header_offset(constant<kFormat>(), line) +
                         kFormat.code_offset(8 * h, 0);
      factors_[h] = ptx::load_shared<1>(header + lane / 4) << 7;
      patches_[h] = ptx::load_shared64(header + sizeof(lossless::Header::factors));
    }
  }

  MPK_DEVICE void start(int /*section*/) {}

  [[nodiscard]] MPK_DEVICE u32 operator()(u32 placed, int h, int /*k*/) const {
    return ptx::multiply_pairs<DType::bf16>(placed, ptx::half_twice(factors_[h], 0));
  }

  /// Puts a section's outliers in place. All lanes take the same branches.
  MPK_DEVICE void patch(Fragments& values, int section) const {
    const u32 first_place = lossless::place_of(0, section * kBlockK);
    const u64 both = patches_[0] | patches_[1];
    if (is_usually((static_cast<u32>(both | both >> 32) & first_place * 0x10001) == 0)) return;
    const u32 lane = ptx::opaque(lane_);  // Or what follows from it would be held in registers.
    // Lines that are not live may hold anything.
    u64 patches[2] = {live_.has(0) ? patches_[0] : 0, live_.has(1) ? patches_[1] : 0};
    if (!is_usually(!lossless::is_spilled(patches[0]) && !lossless::is_spilled(patches[1]))) {
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        if (!lossless::is_spilled(patches[h])) continue;
        load_spilled(values, h, section, lane);
        patches[h] = 0;
      }
    }
#pragma unroll 1
    do {
      const bool is_second = static_cast<u32>(patches[0]) == 0;
      const auto patch = static_cast<u32>(is_second ? patches[1] : patches[0]);
      const bool is_own = ((patch ^ (first_place + 2 * lane)) & lossless::kOwnerMask) == 0;
      ptx::flip_one(values.step, (patch >> 5 & 14) + (is_second ? 1 : 0),
                    is_own ? lossless::flips_of(patch) << patch % 2 * 16 : 0);
      patches[0] >>= 16;
      if (is_second) patches[1] >>= 16;
    } while (static_cast<u32>(patches[0] | patches[1]) != 0);
  }

 private:
  MPK_DEVICE void load_spilled(Fragments& values, int h, int section, u32 lane) const {
    const lossless::Header check{~patches_[h]};
    if (!__all_sync(kAllLanes, factors_[h] >> 7 == check.factor(lane / 4))) return;
    const u16* row =
        lossless::spilled_row(patches_[h], V.group, lane / 4) + (section * kBlockK + lane % 4 * 2);
#pragma unroll
    for (int r = 0; r < kLineRegisters; ++r) values.at(h, r) = ptx::load32(row + 8 * r);
  }

  u32 lane_ = 0;
  LiveHalves live_{false, false};
  u32 factors_[2] = {};  ///< In their low halves.
  u64 patches_[2] = {};
};

/// A section as its MMAs take it: widened, unless the inputs are narrow too.
template <Variant V>
MPK_DEVICE Fragments fragments_of(const Words<V>& words, Widener<V>& widen, int section) {
  widen.start(section);
  Fragments result;
#pragma unroll
  for (int i = 0; i < 16; ++i) {
    const u32 lanes = words.lanes(i % 2, i / 2);
    result.at(i % 2, i / 2) =
        is_narrow(V.type) ? lanes : widen(lanes, i % 2, section * kBlockK + i / 4 * 16);
  }
  if constexpr (V.format().is_lossless()) widen.patch(result, section);
  return result;
}

}  // namespace mpk::linear
