// The math warps' part of an item.
#pragma once

#include "tasks/attention/softmax.cuh"

namespace mpk::attention {

template <Config C, Variant V>
class Math {
  using Pipe = Pipeline<C>;

 public:
  static MPK_DEVICE void run(Pipe& pipe, const Descriptor& task, Thread me) {
    const Item item = Item::of(task);
    const int own_query = V.wide() ? me.warp * kWarpQueries : 0;
    const int queries = item.queries(V);
    Softmax<V> softmax(item, own_query, task.scalars[kWindow], me.lane);
    for (int first = 0; first < queries; first += kWarpQueries) {
      const Stage stage = pipe.next_stage(V.query_stage_bytes());
      Pipe::await_stage(stage);
      if (first == own_query) softmax.take_queries(stage.address);
      release(stage);
    }
    int turn = V.wide() ? 0 : me.warp;  // Tiles of keys until this warp's next.
#pragma unroll 1
    for (int old = 0; old < 2; ++old) {
      const Item keys = Item::of(task);
      int key = old ? keys.first_key : keys.position;
      const int end = key + (old ? keys.old_keys : keys.new_keys(V));
      for (; key < end; key += V.stage_tokens()) {
        const Stage stage = pipe.next_stage(V.stage_bytes());
        Pipe::await_stage(stage);
        for (; turn < kStageTiles; turn += V.wide() ? 1 : kMathWarps) {
          const int line = turn * kWarpKeys;
          if (key + line < end && own_query < queries) {
            softmax.add(stage.address, line, key + line, end - key - line);
          }
        }
        turn -= kStageTiles;
        release(stage);
      }
    }
    softmax.finish();
    if constexpr (V.wide()) {
      store_own(softmax, task, me);
    } else {
      store_shared(softmax, task, me);
    }
  }

 private:
  static constexpr int kStageTiles = V.stage_tokens() / kWarpKeys;

  static MPK_DEVICE void release(const Stage& stage) {
    // ldmatrix reads through the generic proxy; fence before a bulk copy may refill the stage.
    if constexpr (C.bulk_copy) ptx::fence_async_shared();
    Pipe::arrive(Pipe::control().emptied, stage);
  }

  /// Where the partial result of one of the item's queries goes.
  static MPK_DEVICE char* partial(const Descriptor& task, int query) {
    const Item item = Item::of(task);
    query += item.first_query;
    return task.operands[kPartials].row(item.row + query / V.group) +
           V.partial_column(item.head * V.group + query % V.group, item.split) * 4;
  }

  static MPK_DEVICE void store_totals(char* to, float largest, float weight) {
    ptx::store128(to + V.head_size * 4,
                  {{__float_as_uint(largest), __float_as_uint(weight), 0, 0}});
  }

  static MPK_DEVICE void store_own(const Softmax<V>& softmax, const Descriptor& task, Thread me) {
#pragma unroll
    for (int e = 0; e < 2; ++e) {
      const int query = me.warp * kWarpQueries + softmax.query(e);
      if (query >= Item::of(task).queries(V)) continue;
      char* to = partial(task, query);
#pragma unroll
      for (int i = 0; i < V.head_size / 8; ++i) {
        store_element<DType::f32>(to, 8 * i + me.lane / 4, softmax.sums[i / 2][i % 2 * 2 + e]);
      }
      if (me.lane < 4) store_totals(to, softmax.largest[e], softmax.weight[e]);
    }
  }

  /// Adds the warps' results in a fixed order. A thread finishes one dimension in each round.
  static MPK_DEVICE void store_shared(const Softmax<V>& softmax, const Descriptor& task,
                                      Thread me) {
    constexpr int kRound = V.round_size();
    // The padding holds the totals, and spreads a warp's writes over the banks.
    const auto shared = [](int warp, int query) {
      return Pipe::scratch() + (warp * V.shared_queries() + query) * (kRound + 4);
    };
    const int query = me.index() / kRound;
    const int column = me.index() % kRound;
    const bool finishes = query < Item::of(task).queries(V);
    char* to = partial(task, query);
#pragma unroll
    for (int first = 0; first < V.head_size; first += kRound) {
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
      float largest = kNoScore;
#pragma unroll
      for (int w = 0; w < kMathWarps; ++w) largest = fmaxf(largest, shared(w, query)[kRound]);
      float sum = 0;
      float weight = 0;
#pragma unroll
      for (int w = 0; w < kMathWarps; ++w) {
        const float* theirs = shared(w, query);
        const float factor = ptx::exp2(theirs[kRound] - largest);
        sum += theirs[column] * factor;
        weight += theirs[kRound + 1] * factor;
      }
      store_element<DType::f32>(to, first + column, sum);
      if (first == 0 && column == 0) store_totals(to, largest, weight);
    }
  }
};

}  // namespace mpk::attention
