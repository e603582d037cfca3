// One warp brings a stage of queries, or of new keys and values, into the ring. On the way through
// registers they are normalised and rotated. A lane holds eight pairs that turn together.
#pragma once

#include "tasks/attention/heads/rotate.cuh"
#include "tasks/attention/paged/params.h"
#include "tasks/common/elements.cuh"

namespace mpk::attention {

template <Config C, Variant V>
class Stager {
  using Pipe = Pipeline<C>;
  static constexpr int kHalfChunks = V.width() / 16;
  static constexpr int kHeadLanes = kHalfChunks == 6 ? 8 : kHalfChunks;
  static constexpr int kPassHeads = 32 / kHeadLanes;
  static constexpr bool kOneRow = V.sequence_rows == 1;

  struct Part {
    ptx::Bits128 half[2];
  };

 public:
  /// Loads what does not wait for the task's event.
  MPK_DEVICE Stager(const Descriptor& task, bool for_keys, int lane)
      : task_(task),
        item_(Item::of(task)),
        own_head_(lane / kHeadLanes),
        chunk_(lane % kHeadLanes) {
    if constexpr (V.norm) {
      gain_ = load(task.operands[for_keys ? kKeyGain : kQueryGain].row(0), true);
      epsilon_ = __int_as_float(task.scalars[for_keys ? kKeyEpsilon : kQueryEpsilon]);
    }
    if constexpr (V.rope) {
      const char* table = task.operands[kFrequencies].row(0);
      frequencies_ =
          Eight::load<DType::f32, V.padded()>(table, has_chunk() ? chunk_ * 8 : 0, own_values());
      length_ = load_element<DType::f32>(table, V.head_size / 2);
#pragma unroll
      for (int i = 0; i < (kOneRow ? 8 : 0); ++i) rotations_[i] = rotation(i, 0);
    }
  }

  /// Stages the item's queries from `first` on.
  MPK_DEVICE void move_queries(const Pipe& pipe, const Stage& stage, int first) const {
    constexpr int kPasses = ceil_div(V.shared_queries(), kPassHeads);
    constexpr int kBatch = lesser(kPasses, 2);
    Pipe::wait(Pipe::control().granted, stage);
    pipe.await_inputs();
#pragma unroll 1
    for (int pass = 0; pass < kPasses; pass += kBatch) {
      const auto line = [&](int i) { return (pass + i) * kPassHeads + own_head_; };
      const auto query = [&](int i) { return item_.first_query + first + line(i); };
      Part parts[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        parts[i] =
            load(head_of(kQueries, query(i) / V.group, item_.head * V.group + query(i) % V.group),
                 first + line(i) < item_.queries(constant<V>()));
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        put(transform(parts[i], query(i) / V.group), stage.address, kWarpQueries, line(i), 0);
      }
    }
  }

  /// Stages the new keys and values from row `first` of the sequence on.
  MPK_DEVICE void move_keys(const Pipe& pipe, const Stage& stage, int first) const {
    const int count = lesser(V.stage_tokens(), item_.new_keys(constant<V>()) - first);
    Pipe::wait(Pipe::control().granted, stage);
#pragma unroll 1
    for (int start = 0; start < count; start += kPassHeads) {
      const int line = start + own_head_;
      const int token = item_.position + first + line;
      const bool appends = line < count && item_.appends(constant<V>());
      const int page = appends ? load_integer(task_.operands[kPages],
                                              item_.table_row(task_.scalars[kTablePages], token))
                               : 0;
      if (start == 0) pipe.await_inputs();
      Part key = load(head_of(kKeys, first + line, item_.head), line < count);
      Part value = load(head_of(kValues, first + line, item_.head), line < count);
      key = transform(key, first + line);
      move_nan_to_key(key, value);
      const int chunk = constant<V>().first_chunk(item_.head);
      put(key, stage.address, V.stage_tokens(), line, chunk);
      put(value, stage.address + V.stage_bytes() / 2, V.stage_tokens(), line, chunk);
      if (appends && Pipe::checked_index(task_, page, task_.scalars[kPoolPages]) == page) {
        append(key, kKeyCache, page * kPageTokens + token % kPageTokens);
        append(value, kValueCache, page * kPageTokens + token % kPageTokens);
      }
    }
  }

 private:
  [[nodiscard]] MPK_DEVICE bool has_chunk() const {
    return kHalfChunks == kHeadLanes || chunk_ < kHalfChunks;
  }

  /// In each half of the head, from this lane's first on.
  [[nodiscard]] MPK_DEVICE int own_values() const { return V.head_size / 2 - chunk_ * 8; }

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

  [[nodiscard]] MPK_DEVICE const char* head_of(int operand, int row, int head) const {
    return task_.operands[operand].row(item_.row + row) + head * V.head_size * 2;
  }

  [[nodiscard]] MPK_DEVICE Part load(const char* head, bool exists) const {
    if (!exists || !has_chunk()) return {};
    const auto load_half = [&](const char* first) {
      return V.padded() ? ptx::load_some(first, own_values()) : ptx::load128(first);
    };
    return {{load_half(head + chunk_ * 16), load_half(head + chunk_ * 16 + V.head_size)}};
  }

  [[nodiscard]] MPK_DEVICE heads::Rotation rotation(int pair, int row) const {
    return heads::Rotation::by(static_cast<float>(item_.position + row) * frequencies_.at[pair],
                               length_);
  }

  [[nodiscard]] MPK_DEVICE Part transform(const Part& part, int row) const {
    if constexpr (!V.norm && !V.rope) return part;
    Eight low = Eight::unpack<V.type>(part.half[0]);
    Eight high = Eight::unpack<V.type>(part.half[1]);
    if constexpr (V.norm) {
      float squares = 0;
#pragma unroll
      for (int i = 0; i < 8; ++i) squares += low.at[i] * low.at[i] + high.at[i] * high.at[i];
      const float scale =
          rsqrtf(sum_lanes<kHeadLanes - 1>(squares) * (1.0F / V.head_size) + epsilon_);
      const Eight gains[] = {Eight::unpack<V.type>(gain_.half[0]),
                             Eight::unpack<V.type>(gain_.half[1])};
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        low.at[i] *= scale * gains[0].at[i];
        high.at[i] *= scale * gains[1].at[i];
      }
    }
    if constexpr (V.rope) {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        (kOneRow ? rotations_[i] : rotation(i, row)).apply(low.at[i], high.at[i]);
      }
    }
    return {{low.pack<V.type>(), high.pack<V.type>()}};
  }

  /// Writes to blocks of `lines` lines each.
  MPK_DEVICE void put(const Part& part, u32 blocks, int lines, int line, int first_chunk) const {
    if (!has_chunk()) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int chunk = first_chunk + half * kHalfChunks + chunk_;
      ptx::store_shared128(blocks + linear::block_offset(lines, line, chunk), part.half[half]);
    }
  }

  MPK_DEVICE void append(const Part& part, int cache, int slot) const {
    if (!has_chunk()) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int chunk = (2 * item_.head + half) * kHalfChunks + chunk_;
      ptx::store128(linear::packed_chunk(task_.operands[cache], slot, chunk), part.half[half]);
    }
  }

  const Descriptor& task_;
  Item item_;
  int own_head_;  ///< Among those of one pass.
  int chunk_;     ///< In each half of the head.
  Part gain_{};
  float epsilon_ = 0;
  Eight frequencies_{};
  float length_ = 1;
  heads::Rotation rotations_[8];  ///< Of the only row.
};

}  // namespace mpk::attention
