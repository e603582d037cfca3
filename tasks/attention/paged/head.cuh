// A head of a query or a key, in the registers of a few lanes. A lane holds eight pairs that turn
// together.
#pragma once

#include "tasks/attention/heads/rotate.cuh"
#include "tasks/attention/paged/fp8.cuh"
#include "tasks/common/elements.cuh"

namespace mpk::attention {

struct Part {
  ptx::Bits128 half[2];

  [[nodiscard]] MPK_DEVICE const auto& polled() const { return half; }
};

template <Variant V>
class HeadLanes {
 public:
  static constexpr int kHalfChunks = V.width() / 16;
  static constexpr int kHeadLanes = kHalfChunks == 6 ? 8 : kHalfChunks;
  static constexpr int kPassHeads = 32 / kHeadLanes;  ///< That a warp holds at once.

  /// Loads what does not wait for the task's event.
  MPK_DEVICE HeadLanes(const Descriptor& task, bool for_keys, int lane)
      : own_head_(lane / kHeadLanes), chunk_(lane % kHeadLanes) {
    if constexpr (V.norm) {
      gain_ = load(task.operands[for_keys ? kKeyGain : kQueryGain].row(0), true);
      epsilon_ = __int_as_float(task.scalars[for_keys ? kKeyEpsilon : kQueryEpsilon]);
    }
    if constexpr (V.fp8_cache) {
      if (!for_keys) factor_ = cache_scale(task, kKeyScale);
      inverse_key_scale_ = cache_scale(task, kInverseKeyScale);
      inverse_value_scale_ = cache_scale(task, kInverseValueScale);
    }
    if constexpr (V.rope) {
      const char* table = task.operands[kFrequencies].row(0) + V.first_frequency() * 4;
      if (V.rotary_size != 0 && !turns()) return;
      frequencies_ =
          Eight::load<DType::f32, V.padded()>(table, has_chunk() ? chunk_ * 8 : 0, own_values());
      length_ = load_element<DType::f32>(table, V.turned_values() / 2);
    }
  }

  /// Among those of one pass.
  [[nodiscard]] MPK_DEVICE int own_head() const { return own_head_; }

  template <bool Polls = false>
  [[nodiscard]] MPK_DEVICE Part load(const char* head, bool exists) const {
    if (!exists || !has_chunk()) return {};
    const auto load_half = [&](const char* first) {
      if constexpr (Polls) return ptx::poll128(first);
      return V.padded() ? ptx::load_some(first, own_values()) : ptx::load128(first);
    };
    if constexpr (V.rotary_size != 0)
      return {{load_half(head + chunk_of(0) * 16), load_half(head + chunk_of(1) * 16)}};
    return {{load_half(head + chunk_ * 16), load_half(head + chunk_ * 16 + V.head_size)}};
  }

  [[nodiscard]] MPK_DEVICE heads::Rotation rotation(int pair, int position) const {
    return heads::Rotation::by(static_cast<float>(position) * frequencies_.at[pair], length_);
  }

  /// `rotation_of(pair)` gives each of this lane's rotations.
  template <class RotationOf>
  [[nodiscard]] MPK_DEVICE Part transform(const Part& part, RotationOf rotation_of) const {
    if constexpr (!V.norm && !V.rope && !V.fp8_cache) return part;
    Eight low = Eight::unpack<V.type>(part.half[0]);
    Eight high = Eight::unpack<V.type>(part.half[1]);
    if constexpr (V.norm) {
      const float scale = norm_scale(low, high);
      const Eight gains[] = {gain(0), gain(1)};
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        low.at[i] *= scale * gains[0].at[i];
        high.at[i] *= scale * gains[1].at[i];
      }
    }
    if constexpr (V.rope) {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        rotation_of(i).apply(low.at[i], high.at[i]);
      }
    }
    if constexpr (V.fp8_cache) {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        low.at[i] *= factor_;
        high.at[i] *= factor_;
      }
    }
    return {{low.pack<V.type>(), high.pack<V.type>()}};
  }

  /// For the lanes of the keys.
  [[nodiscard]] MPK_DEVICE Part normalise_value(const Part& part) const {
    Eight low = Eight::unpack<V.type>(part.half[0]);
    Eight high = Eight::unpack<V.type>(part.half[1]);
    const float scale = norm_scale(low, high);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      low.at[i] *= scale;
      high.at[i] *= scale;
    }
    return {{low.pack<V.type>(), high.pack<V.type>()}};
  }

  /// A weight of zero would not cancel a value that is infinite or NaN, and the mask removes only
  /// scores. So such a value is kept as zero, and its key as NaN.
  static MPK_DEVICE void move_nan_to_key(Part& key, Part& value) {
    constexpr u32 kExponents = V.type == DType::bf16 ? 0x7f807f80U : 0x7c007c00U;
    u32 carries = 0;  // Only an exponent of all ones carries into the sign.
#pragma unroll
    for (int i = 0; i < 8; ++i)
      carries |= (value.half[i / 4].word[i % 4] & kExponents) + (0x80008000U - kExponents);
    if ((carries & 0x80008000U) == 0) return;
    key.half[0].word[0] = ~0U;
    value = {};
  }

  /// As an FP8 cache holds them.
  [[nodiscard]] MPK_DEVICE Part paired(const Part& key, const Part& value) const {
    Part both{};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Eight keys = Eight::unpack<V.type>(key.half[half]);
      const Eight values = Eight::unpack<V.type>(value.half[half]);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const u32 codes =
            pair_codes(keys.at[i] * inverse_key_scale_, values.at[i] * inverse_value_scale_);
        both.half[half].word[i / 2] |= codes << i % 2 * 16;
      }
    }
    return both;
  }

  /// Writes to blocks of `lines` lines each.
  MPK_DEVICE void put(const Part& part, u32 blocks, int lines, int line, int first_chunk) const {
    if (!has_chunk()) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int chunk = chunk_of(half, first_chunk);
      ptx::store_shared128(blocks + linear::block_offset(lines, line, chunk), part.half[half]);
    }
  }

  /// The same in a packed matrix in global memory.
  MPK_DEVICE void put(const Part& part, const Operand& matrix, int line, int first_chunk) const {
    if (!has_chunk()) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int chunk = chunk_of(half, first_chunk);
      ptx::store128(linear::packed_chunk(matrix, line, chunk), part.half[half]);
    }
  }

 private:
  static constexpr int kTurningLanes = V.rotary_size / 16;

  /// Where RoPE turns only the start of a head, the first lanes hold the two halves of that, and
  /// the others those of the rest.
  [[nodiscard]] MPK_DEVICE bool turns() const { return chunk_ < kTurningLanes; }
  [[nodiscard]] MPK_DEVICE int chunk_of(int half, int first_chunk = 0) const {
    if constexpr (V.rotary_size == 0) return first_chunk + half * kHalfChunks + chunk_;
    if (turns()) return first_chunk + half * kTurningLanes + chunk_;
    return first_chunk + (half == 0 ? kTurningLanes : kHalfChunks) + chunk_;
  }

  [[nodiscard]] MPK_DEVICE Eight gain(int half) const {
    Eight gains = Eight::unpack<V.type>(gain_.half[half]);
#pragma unroll
    for (int i = 0; i < (V.plus_one ? 8 : 0); ++i) gains.at[i] += 1;
    return gains;
  }

  [[nodiscard]] MPK_DEVICE float norm_scale(const Eight& low, const Eight& high) const {
    float squares = 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) squares += low.at[i] * low.at[i] + high.at[i] * high.at[i];
    return rsqrtf(sum_lanes<kHeadLanes - 1>(squares) * (1.0F / V.head_size) + epsilon_);
  }

  [[nodiscard]] MPK_DEVICE bool has_chunk() const {
    return kHalfChunks == kHeadLanes || chunk_ < kHalfChunks;
  }

  /// In each half of the head, from this lane's first on.
  [[nodiscard]] MPK_DEVICE int own_values() const { return V.head_size / 2 - chunk_ * 8; }

  int own_head_;
  int chunk_;  ///< In each half of the head.
  Part gain_{};
  float epsilon_ = 0;
  Eight frequencies_{};
  float length_ = 1;
  float factor_ = 1;  ///< Of the queries, with an FP8 cache.
  float inverse_key_scale_ = 1;
  float inverse_value_scale_ = 1;
};

}  // namespace mpk::attention
