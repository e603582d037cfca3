// One warp, or two, bring a stage of queries, or of new keys and values, into the ring. On the way
// through registers they are normalised and rotated.
#pragma once

#include "tasks/attention/paged/head.cuh"
#include "tasks/pipeline/mailbox.cuh"

namespace mpk::attention {

template <Config C, Variant V>
class Stager {
  using Pipe = Pipeline<C>;
  static constexpr int kPassHeads = HeadLanes<V>::kPassHeads;
  static constexpr int kPasses = ceil_div(V.shared_queries(), kPassHeads);
  static constexpr bool kOneRow = V.sequence_rows == 1;

 public:
  /// Warps that take the passes of a stage in turn. An item with many stages has work for all.
  static constexpr int kTeam = kPasses > 1 && !V.wide() ? kStageShares : 1;

  /// Loads what does not wait for the task's event.
  MPK_DEVICE Stager(const Descriptor& task, bool for_keys, int turn, int lane)
      : task_(task), item_(Item::of(task)), lanes_(task, for_keys, lane), turn_(turn) {
    if constexpr (kOneRow) find_rotations(0);
  }

  /// Stages the item's queries from `first` on.
  MPK_DEVICE void move_queries(const Pipe& pipe, const Stage& stage, int first) {
    constexpr int kBatch = lesser(kPasses, 2) / kTeam;
    Pipe::wait(Pipe::control().granted, stage);
#pragma unroll 1
    for (int pass = turn_; pass < kPasses; pass += kBatch * kTeam) {
      const auto line = [&](int i) { return (pass + i) * kPassHeads + lanes_.own_head(); };
      const auto query = [&](int i) { return item_.first_query + first + line(i); };
      if constexpr (!kOneRow && !V.wide()) find_rotations(query(0) / V.group);
      if constexpr (!V.polls) pipe.await_inputs();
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
  MPK_DEVICE void move_keys(const Pipe& pipe, const Stage& stage, int first) {
    const int count = lesser(V.stage_tokens(), item_.new_keys(constant<V>()) - first);
    Pipe::wait(Pipe::control().granted, stage);
#pragma unroll 1
    for (int start = turn_ * kPassHeads; start < count; start += kTeam * kPassHeads) {
      const int line = start + lanes_.own_head();
      const int token = item_.position + first + line;
      const bool appends = line < count && item_.appends(constant<V>());
      const int page = appends ? load_integer(task_.operands[kPages],
                                              item_.table_row(task_.scalars[kTablePages], token))
                               : 0;
      if constexpr (!kOneRow && !V.wide()) find_rotations(first + line);
      if (!V.polls && start < kTeam * kPassHeads) pipe.await_inputs();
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
  MPK_DEVICE void find_rotations(int row) {
#pragma unroll
    for (int i = 0; i < (V.rope ? 8 : 0); ++i)
      rotations_[i] = lanes_.rotation(i, item_.position + row);
  }

  [[nodiscard]] MPK_DEVICE Part load(int operand, int row, int head, bool exists) const {
    return lanes_.template load<V.polls != 0>(
        task_.operands[operand].row(item_.row + row) + head * V.head_size * 2, exists);
  }

  [[nodiscard]] MPK_DEVICE Part transform(const Part& part, int row) const {
    return lanes_.transform(part, [&](int pair) {
      return V.wide() && !kOneRow ? lanes_.rotation(pair, item_.position + row) : rotations_[pair];
    });
  }

  MPK_DEVICE void append(const Part& part, int cache, int slot) const {
    lanes_.put(part, task_.operands[cache], slot, item_.head * (V.width() / 8));
  }

  const Descriptor& task_;
  Item item_;
  HeadLanes<V> lanes_;
  int turn_;
  /// Of this lane's row. With few queries they are found while the values are on their way.
  heads::Rotation rotations_[8];
};

}  // namespace mpk::attention
