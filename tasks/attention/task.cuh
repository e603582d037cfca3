// The attention task, as each kind of warp runs it. Both task sets share it.
#pragma once

#include "tasks/attention/loader.cuh"
#include "tasks/attention/math.cuh"
#include "tasks/attention/merge.cuh"
#include "tasks/attention/stager.cuh"

namespace mpk::attention {

template <Config C, Variant V>
struct Task : Merge<C, V> {};

template <Config C, Variant V>
  requires(V.output == kAbsent)
struct Task<C, V> {
  using Pipe = Pipeline<C>;

  static MPK_DEVICE void expand(Loader<C>& loader, Descriptor& task) {
    ItemLoader<C, V>::run(loader, task);
  }

  static MPK_DEVICE void stage(Pipe& pipe, const Descriptor& task, Thread me) {
    const Item item = Item::of(task);
    for (int first = 0; first < item.queries(V); first += kWarpQueries) {
      const Stage stage = pipe.next_stage(V.query_stage_bytes());
      if (!stage.is_turn_of(me)) continue;
      Stager<C, V>(task, false, me.lane).move_queries(pipe, stage, first);
      Pipe::arrive(Pipe::control().staged, stage);
    }
    for (int first = 0; first < item.new_keys(V); first += V.stage_tokens()) {
      const Stage stage = pipe.next_stage(V.stage_bytes());
      if (!stage.is_turn_of(me)) continue;
      Stager<C, V>(task, true, me.lane).move_keys(pipe, stage, first);
      Pipe::arrive(Pipe::control().staged, stage);
    }
    for (int key = 0; key < item.old_keys; key += V.stage_tokens())
      pipe.next_stage(V.stage_bytes());
  }

  static MPK_DEVICE void compute(Pipe& pipe, const Descriptor& task, Thread me) {
    Math<C, V>::run(pipe, task, me);
  }
};

}  // namespace mpk::attention
