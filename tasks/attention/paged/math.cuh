// The math warps' part of an item.
#pragma once

#include "tasks/attention/paged/merge.cuh"
#include "tasks/attention/paged/softmax.cuh"

namespace mpk::attention {

template <Config C, Variant V>
class Math {
  using Pipe = Pipeline<C>;

 public:
  static MPK_DEVICE void run(Pipe& pipe, const Descriptor& task, Thread me) {
    const Item item = Item::of(task);
    const int own_query = first_query(me);
    const int query_count = item.query_stages(constant<V>());
    const int count = constant<V>().stages_for(item.new_keys(constant<V>())) +
                      constant<V>().stages_for(item.old_keys);
    const auto queries = pipe.template take_stages<V.query_stage_bytes()>(query_count);
    const auto keys = pipe.template take_stages<V.stage_bytes()>(count);
    Softmax<V> softmax(item, own_query, task.scalars[kWindow], me);
    if constexpr (V.sinks != kAbsent) {
      if (item.split == 0 && me.warp < V.shares()) softmax.start_from_sinks(task, own_query);
    }
    for (int i = 0; i < query_count; ++i) {
      Pipe::await_stage(queries[i]);
      if (i * kWarpQueries == own_query) softmax.take_queries(queries[i].address);
      release<1>(queries[i]);
    }
#pragma unroll 1
    for (int i = me.warp / kTeamWarps; i < count; i += kTeams) {
      const Item own = Item::of(task);  // Read again, since the softmax needs the registers.
      const int new_count = constant<V>().stages_for(own.new_keys(constant<V>()));
      const int key = i < new_count ? own.position + i * V.stage_tokens()
                                    : own.first_key + (i - new_count) * V.stage_tokens();
      const int end =
          i < new_count ? own.position + own.new_keys(constant<V>()) : own.first_key + own.old_keys;
      const bool has_queries = V.query_sets() == 1 || own_query < own.queries(constant<V>());
      const Stage stage = keys[i];
      Pipe::await_stage(stage);
      if constexpr (V.sliced()) {
        softmax.add_slice(stage.address, key, end - key,
                          [&](float (&scores)[2]) { add_up(scores, i, me); });
      } else {
#pragma unroll 1
        for (int tile = 0; tile < (V.wide() ? kStageTiles : 1); ++tile) {
          const int line = (V.wide() ? tile : me.warp % kTeamWarps / V.shares()) * kWarpKeys;
          if (has_queries && key + line < end)
            softmax.add(stage.address, line, key + line, end - key - line, slice(me));
        }
      }
      release<kTeams>(stage);
    }
    softmax.finish();
    // Others may have been reading what its partial results overwrite.
    if (V.polls && V.most_splits > 1 && Item::of(task).splits > 1) pipe.await_inputs();
    if constexpr (kSumsAlone) {
      store_own(softmax, task, me);
    } else {
      store_shared(softmax, task, me);
    }
    if constexpr (V.most_splits > 1) Merge<C, V>::run(task, me);
  }

 private:
  static constexpr int kStageTiles = V.stage_tokens() / kWarpKeys;
  static constexpr int kOwn = V.width() / V.sum_slices();  ///< The dimensions that a warp sums.
  /// Each warp meets all keys, with queries or a slice of its own.
  static constexpr bool kSumsAlone = V.wide() || V.sliced();
  /// Warps that share their queries form teams, which take the stages in turn, a slice of a tile
  /// for each warp.
  static constexpr int kTeamWarps = kSumsAlone ? kMathWarps : kStageTiles * V.shares();
  static constexpr int kTeams = kMathWarps / kTeamWarps;

  static MPK_DEVICE int first_query(Thread me) {
    return me.warp % V.shares() / V.sum_slices() * kWarpQueries;
  }
  static MPK_DEVICE int slice(Thread me) { return me.warp % V.sum_slices(); }

  template <int Warps>
  static MPK_DEVICE void release(const Stage& stage) {
    Pipe::done_reading();
    Pipe::template arrive<Warps>(Pipe::control().emptied, stage);
  }

  /// The stages use two halves of the scratch in turn, so that one barrier for each is enough.
  static MPK_DEVICE void add_up(float (&scores)[2], int stage, Thread me) {
    float* parts = Pipe::scratch() + (stage % 2 * kMathThreads + me.lane) * 2;
#pragma unroll
    for (int e = 0; e < 2; ++e) parts[me.warp * 64 + e] = scores[e];
    Pipe::sync_math();
#pragma unroll
    for (int e = 0; e < 2; ++e) {
      scores[e] = 0;
#pragma unroll
      for (int w = 0; w < kMathWarps; ++w) scores[e] += parts[w * 64 + e];
    }
  }

  static MPK_DEVICE void store_own(const Softmax<V>& softmax, const Descriptor& task, Thread me) {
    const int first = slice(me) * kOwn;
#pragma unroll
    for (int e = 0; e < 2; ++e) {
      const int query = first_query(me) + softmax.query(e);
      if (query >= Item::of(task).queries(constant<V>())) continue;
      const Result<V> result(task, query);
#pragma unroll
      for (int i = 0; i < kOwn / 8; ++i) {
        result.store(first + 8 * i + me.lane / 4, softmax.sums[i / 2][i % 2 * 2 + e],
                     softmax.weight[e]);
      }
      if (me.lane < 4 && first == 0) result.store_totals(softmax.largest[e], softmax.weight[e]);
    }
  }

  /// Adds the warps' results in a fixed order.
  static MPK_DEVICE void store_shared(const Softmax<V>& softmax, const Descriptor& task,
                                      Thread me) {
    constexpr int kRound = V.round_size();
    constexpr int kThreads = kRound / V.thread_columns();  // For a slice of a query.
    // The padding holds the totals, and spreads a warp's writes over the banks.
    const auto shared = [](int warp, int query) {
      return Pipe::scratch() + (warp * V.shared_queries() + query) * (kRound + 4);
    };
    const int query = me.index() / kThreads / V.sum_slices();
    const int own_slice = me.index() / kThreads % V.sum_slices();
    const int column = me.index() % kThreads;
    const bool finishes = query < Item::of(task).queries(constant<V>());
    const Result<V> result(task, query);
    constexpr int kParts = kMathWarps / V.shares();
    float factors[kParts] = {};
    float weight = 0;
#pragma unroll
    for (int first = 0; first < kOwn; first += kRound) {
      if (first > 0) Pipe::sync_math();
#pragma unroll
      for (int e = 0; e < 2; ++e) {
        if (softmax.query(e) >= V.shared_queries()) continue;
        float* own = shared(me.warp, softmax.query(e));
#pragma unroll
        for (int i = 0; i < kRound / 8; ++i) {
          own[8 * i + me.lane / 4] = softmax.sums[(first / 8 + i) / 2][i % 2 * 2 + e];
        }
        if (first == 0 && me.lane < 4) {
          own[kRound] = softmax.largest[e];
          own[kRound + 1] = softmax.weight[e];
        }
      }
      Pipe::sync_math();
      if (!finishes) continue;
      const auto theirs = [&](int part) {
        if constexpr (V.query_sets() == 1) return shared(part * V.shares() + own_slice, query);
        return shared(part * V.shares() + query / kWarpQueries, query % kWarpQueries);
      };
      if (first == 0) {
        float largest = kNoScore;
#pragma unroll
        for (int p = 0; p < kParts; ++p) largest = fmaxf(largest, theirs(p)[kRound]);
#pragma unroll
        for (int p = 0; p < kParts; ++p) {
          factors[p] = ptx::exp2(theirs(p)[kRound] - largest);
          weight += theirs(p)[kRound + 1] * factors[p];
        }
        if (column == 0 && own_slice == 0) result.store_totals(largest, weight);
      }
      float sums[V.thread_columns()] = {};
#pragma unroll
      for (int i = 0; i < kParts * V.thread_columns(); ++i)
        sums[i / kParts] +=
            theirs(i % kParts)[column + i / kParts * kThreads] * factors[i % kParts];
#pragma unroll
      for (int c = 0; c < V.thread_columns(); ++c)
        result.store(own_slice * kOwn + first + column + c * kThreads, sums[c], weight);
    }
  }
};

}  // namespace mpk::attention
