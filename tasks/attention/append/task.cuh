// Each warp takes rows of its own, and turns all of a row's heads by the same angles.
#pragma once

#include "tasks/attention/append/params.h"
#include "tasks/attention/paged/head.cuh"
#include "tasks/common/sequences.h"
#include "tasks/pipeline/math_only.cuh"

namespace mpk::append {

template <Config C, Variant V>
struct Task : MathOnly<C> {
  static MPK_DEVICE void compute(Pipeline<C>& pipe, const Descriptor& task, Thread me) {
    const Lanes queries(task, false, me.lane);
    const Lanes keys(task, !kShape.cache_only, me.lane);
    const int stride = kMathWarps * task.tile.depth;
    if constexpr (kShape.waits) pipe.await_inputs();
#pragma unroll 1
    for (int first = task.tile.k + me.warp * task.tile.depth; first < task.tile.rows;
         first += 32 * stride) {
      // Each lane looks up one row, as a rule ahead of the event.
      const Place own = place_of(task, first + me.lane * stride);
      pipe.await_inputs();
#pragma unroll 1
      for (int i = 0; i < 32 && first + i * stride < task.tile.rows; ++i) {
        const Place place{__shfl_sync(kAllLanes, own.token, i),
                          __shfl_sync(kAllLanes, own.line, i)};
        if (place.token < 0) continue;
        heads::Rotation rotations[8];
#pragma unroll
        for (int pair = 0; pair < (kShape.rope ? 8 : 0); ++pair)
          rotations[pair] = keys.rotation(pair, place.token);
        const auto rotation = [&](int pair) { return rotations[pair]; };
        if constexpr (!kShape.cache_only)
          move_keys(task, keys, first + i * stride, place.line, rotation);
        move_queries(task, queries, first + i * stride, rotation);
      }
    }
    pipe.await_inputs();  // Also a warp without rows must not finish ahead of the event.
  }

 private:
  static constexpr attention::Variant kShape = V.shape;
  using Lanes = attention::HeadLanes<V.shape>;
  using Part = attention::Part;

  struct Place {
    int token;  ///< Negative for a row to skip.
    int line;   ///< In the caches.
  };

  static MPK_DEVICE Place place_of(const Descriptor& task, int row) {
    using namespace attention;
    if (row >= task.tile.rows) return {-1, 0};
    const auto [sequence, offset] =
        SequenceRow::of(row, kShape.ragged_rows, kShape.sequence_rows, kShape.sequences,
                        [&](int s) { return load_integer(task.operands[kRowStarts], s); });
    const int position = load_integer(task.operands[kPositions], sequence);
    // The task that follows reports a position that is too large.
    if (position < 0 || position >= task.scalars[kTablePages] * kPageTokens - offset)
      return {-1, 0};
    const int token = position + offset;
    const int page = load_integer(task.operands[kPages],
                                  sequence * task.scalars[kTablePages] + token / kPageTokens);
    if (Pipeline<C>::checked_index(task, page, task.scalars[kPoolPages]) != page) return {-1, 0};
    return {token, page * kPageTokens + token % kPageTokens};
  }

  static MPK_DEVICE Part load_head(const Descriptor& task, const Lanes& lanes, int operand, int row,
                                   int head, int heads) {
    return lanes.load(task.operands[operand].row(row) + head * kShape.head_size * 2, head < heads);
  }

  template <class RotationOf>
  static MPK_DEVICE void move_queries(const Descriptor& task, const Lanes& lanes, int row,
                                      RotationOf rotation) {
    constexpr int kHeads = V.key_heads * kShape.group;
    constexpr int kAtOnce = lesser(ceil_div(kHeads, Lanes::kPassHeads), kShape.padded() ? 2 : 4);
#pragma unroll 1
    for (int first = 0; first < kHeads; first += kAtOnce * Lanes::kPassHeads) {
      const auto head = [&](int i) { return first + i * Lanes::kPassHeads + lanes.own_head(); };
      Part parts[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i)
        parts[i] = load_head(task, lanes, attention::kQueries, row, head(i), kHeads);
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const Part query = lanes.transform(parts[i], rotation);
        if (head(i) >= kHeads) continue;
        lanes.put(query, task.operands[kPackedQueries], row * kShape.group + head(i) % kShape.group,
                  constant<V>().first_query_chunk(head(i) / kShape.group));
      }
    }
  }

  template <class RotationOf>
  static MPK_DEVICE void move_keys(const Descriptor& task, const Lanes& lanes, int row, int line,
                                   RotationOf rotation) {
    using namespace attention;
    constexpr int kAtOnce =
        lesser(ceil_div(V.key_heads, Lanes::kPassHeads), kShape.padded() ? 1 : 2);
#pragma unroll 1
    for (int first = 0; first < V.key_heads; first += kAtOnce * Lanes::kPassHeads) {
      const auto head = [&](int i) { return first + i * Lanes::kPassHeads + lanes.own_head(); };
      Part keys[kAtOnce];
      Part values[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        keys[i] = load_head(task, lanes, kKeys, row, head(i), V.key_heads);
        values[i] = load_head(task, lanes, kValues, row, head(i), V.key_heads);
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        Part key = lanes.transform(keys[i], rotation);
        if constexpr (kShape.value_norm) values[i] = lanes.normalise_value(values[i]);
        Lanes::move_nan_to_key(key, values[i]);
        if (head(i) >= V.key_heads) continue;
        if constexpr (kShape.fp8_cache) key = lanes.paired(key, values[i]);
        lanes.put(key, task.operands[kKeyCache], line, head(i) * (kShape.width() / 8));
        if constexpr (!kShape.fp8_cache)
          lanes.put(values[i], task.operands[kValueCache], line, head(i) * (kShape.width() / 8));
      }
    }
  }
};

}  // namespace mpk::append
