// One warp brings a stage of queries, or of new keys and values, into the ring. On the way through
// registers they are normalised and rotated.
#pragma once

#include "tasks/attention/paged/head.cuh"
#include "tasks/pipeline/mailbox.cuh"

namespace mpk::attention {

template <Config C, Variant V>
class Stager {
  using Pipe = Pipeline<C>;
  static constexpr int kPassHeads = HeadLanes<V>::kPassHeads;
  static constexpr bool kOneRow = V.sequence_rows == 1;

 public:
  /// Loads what does not wait for the task's event.
  MPK_DEVICE Stager(const Descriptor& task, bool for_keys, int lane)
      : task_(task), item_(Item::of(task)), lanes_(task, for_keys, lane) {
#pragma unroll
    for (int i = 0; i < (V.rope && kOneRow ? 8 : 0); ++i)
      rotations_[i] = lanes_.rotation(i, item_.position);
  }

  /// Stages the item's queries from `first` on.
  MPK_DEVICE void move_queries(const Pipe& pipe, const Stage& stage, int first) const {
    constexpr int kPasses = ceil_div(V.shared_queries(), kPassHeads);
    constexpr int kBatch = lesser(kPasses, 2);
    Pipe::wait(Pipe::control().granted, stage);
    if constexpr (!V.polls) pipe.await_inputs();
#pragma unroll 1
    for (int pass = 0; pass < kPasses; pass += kBatch) {
      const auto line = [&](int i) { return (pass + i) * kPassHeads + lanes_.own_head(); };
      const auto query = [&](int i) { return item_.first_query + first + line(i); };
      Part parts[kBatch];
      receive<V.polls != 0>(pipe, task_, parts, [&](int i) {
        return load(kQueries, query(i) / V.group, item_.head * V.group + query(i) % V.group,
                    first + line(i) < item_.queries(constant<V>()));
      });
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        lanes_.put(transform(parts[i], query(i) / V.group), stage.address, kWarpQueries, line(i),
                   0);
      }
    }
  }

  /// Stages the new keys and values from row `first` of the sequence on.
  MPK_DEVICE void move_keys(const Pipe& pipe, const Stage& stage, int first) const {
    const int count = lesser(V.stage_tokens(), item_.new_keys(constant<V>()) - first);
    Pipe::wait(Pipe::control().granted, stage);
#pragma unroll 1
    for (int start = 0; start < count; start += kPassHeads) {
      const int line = start + lanes_.own_head();
      const int token = item_.position + first + line;
      const bool appends = line < count && item_.appends(constant<V>());
      const int page = appends ? load_integer(task_.operands[kPages],
                                              item_.table_row(task_.scalars[kTablePages], token))
                               : 0;
      if (!V.polls && start == 0) pipe.await_inputs();
      Part parts[2];
      receive<V.polls != 0>(pipe, task_, parts, [&](int i) {
        return load(i == 0 ? kKeys : kValues, first + line, item_.head, line < count);
      });
      auto& [key, value] = parts;
      key = transform(key, first + line);
      if constexpr (V.value_norm) value = lanes_.normalise_value(value);
      lanes_.move_nan_to_key(key, value);
      if constexpr (V.fp8_cache) key = lanes_.paired(key, value);
      const int chunk = constant<V>().first_chunk(item_.head);
      lanes_.put(key, stage.address, V.stage_tokens(), line, chunk);
      if constexpr (!V.fp8_cache)
        lanes_.put(value, stage.address + V.value_offset(), V.stage_tokens(), line, chunk);
      if (appends && Pipe::checked_index(task_, page, task_.scalars[kPoolPages]) == page) {
        append(key, kKeyCache, page * kPageTokens + token % kPageTokens);
        if constexpr (!V.fp8_cache)
          append(value, kValueCache, page * kPageTokens + token % kPageTokens);
      }
    }
  }

 private:
  [[nodiscard]] MPK_DEVICE Part load(int operand, int row, int head, bool exists) const {
    return lanes_.template load<V.polls != 0>(
        task_.operands[operand].row(item_.row + row) + head * V.head_size * 2, exists);
  }

  [[nodiscard]] MPK_DEVICE Part transform(const Part& part, int row) const {
    return lanes_.transform(part, [&](int pair) {
      return kOneRow ? rotations_[pair] : lanes_.rotation(pair, item_.position + row);
    });
  }

  MPK_DEVICE void append(const Part& part, int cache, int slot) const {
    lanes_.put(part, task_.operands[cache], slot, item_.head * (V.width() / 8));
  }

  const Descriptor& task_;
  Item item_;
  HeadLanes<V> lanes_;
  heads::Rotation rotations_[8];  ///< Of the only row.
};

}  // namespace mpk::attention
