// The attention task, as each kind of warp runs it. Both task sets share it.
#pragma once

#include "tasks/attention/paged/loader.cuh"
#include "tasks/attention/paged/math.cuh"
#include "tasks/attention/paged/stager.cuh"

namespace mpk::attention {

template <Config C, Variant V>
struct Task {
  using Pipe = Pipeline<C>;

  static MPK_DEVICE void expand(Loader<C>& loader, Descriptor& task) {
    ItemLoader<C, V>::run(loader, task);
  }

  static MPK_DEVICE void stage(Pipe& pipe, const Descriptor& task, Thread me) {
    const Item item = Item::of(task);
    const int query_count = item.query_stages(constant<V>());
    const int new_count = constant<V>().stages_for(item.new_keys(constant<V>()));
    const auto queries = pipe.template take_stages<V.query_stage_bytes()>(query_count);
    const auto keys = pipe.template take_stages<V.stage_bytes()>(
        new_count + constant<V>().stages_for(item.old_keys));
    constexpr int kTeam = Stager<C, V>::kTeam;
#pragma unroll 1
    for (int i = (me.warp - kMathWarps) / kTeam; i < query_count + new_count;
         i += kStagerWarps / kTeam) {
      Stager<C, V> stager(task, i >= query_count, me.warp % kTeam, me.lane);
      if (i < query_count) {
        stager.move_queries(pipe, queries[i], i * kWarpQueries);
      } else {
        stager.move_keys(pipe, keys[i - query_count], (i - query_count) * V.stage_tokens());
      }
      Pipe::template publish<kTeam>(Turn<kStageSlots>{queries[0].number + i});
    }
  }

  static MPK_DEVICE void compute(Pipe& pipe, const Descriptor& task, Thread me) {
    Math<C, V>::run(pipe, task, me);
  }
};

}  // namespace mpk::attention
