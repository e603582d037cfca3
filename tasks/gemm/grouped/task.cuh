// The loader finds this task's items, and posts each as a linear task.
#pragma once

#include "tasks/gemm/grouped/params.h"
#include "tasks/gemm/linear/task.cuh"
#include "tasks/gemm/wide/item.cuh"
#include "tasks/moe/route/top_k.cuh"
#include "tasks/pipeline/parts.cuh"

namespace mpk::grouped {

template <Config C, linear::Variant V, bool Wide = V.wide != 0>
struct ItemTask : linear::Task<C, V> {};
template <Config C, linear::Variant V>
struct ItemTask<C, V, true> : wide::Item<C, V> {};

template <Config C, Variant V>
struct Task : ItemTask<C, V.product> {
  using Linear = ItemTask<C, V.product>;

  static MPK_DEVICE void expand(Loader<C>& loader, Descriptor& task) {
    const Tile tile = task.tile;
    const char* words = task.operands[linear::kRows].row(0);
    Poster poster(loader, task);
    const bool awaits = (V.form == kScheduled || V.form == kRouted) && loader.awaited != tile.k;
    if (awaits) {
      poster.post_nothing(true);
      if constexpr (!V.product.polls) loader.await_inputs();
      loader.awaited = tile.k;
    }
    int chosen = 0;
    if constexpr (V.form == kRouted) chosen = choose(loader, task, words, awaits);
    int next = tile.column;  // Among the items of the segments that are still to come.
#pragma unroll 1
    for (int first = 0; first < V.segments(); first += 32) {
      const Segment own =
          read_segment(poster.latest(), words, first + lane_index(), tile.rows, chosen);
      const LaneRuns items(constant<V>().items(own));
      for (; next < items.total; next += tile.columns) {
        const int lane = items.owner(next);
        const auto its = [&](int value) { return __shfl_sync(kAllLanes, value, lane); };
        const Segment segment{its(own.group), its(own.first), its(own.rows)};
        poster.post(constant<V>().item(segment, next - its(items.end - constant<V>().items(own))),
                    greater(segment.group, 0),
                    next + tile.columns < items.total || first + 32 < V.segments());
        Linear::load(loader, poster.latest());
      }
      next -= items.total;
    }
    poster.finish();
  }

  static MPK_DEVICE void compute(Pipeline<C>& pipe, const Descriptor& task, Thread me) {
    if (task.tile.depth == 0) pipe.await_inputs();  // Otherwise the stagers do.
    Linear::compute(pipe, task, me);
  }

 private:
  class Poster : public Parts<C> {
   public:
    MPK_DEVICE Poster(Loader<C>& loader, Descriptor& task) : Parts<C>(loader, task) {
      if (lane_index() == 0) constant<V>().prepare(task);
    }

    MPK_DEVICE void post(const Tile& tile, int group, bool goes_on) {
      Parts<C>::post(goes_on, [&](Descriptor& part) {
        part.tile = tile;
        constant<V>().move_weights(part, group - group_);
        constant<V>().choose_bias(part, group);
      });
      group_ = group;
    }

   private:
    int group_ = 0;
  };

  /// Lane i gets the group of row i. If the task `awaits` its event, it has posted a part for that.
  static MPK_DEVICE int choose(const Loader<C>& loader, const Descriptor& task, const char* words,
                               bool awaits) {
    route::Logits<V.choice(), V.product.polls != 0> logits;
    poll<V.product.polls != 0>(loader, !awaits || task.overlaps != 0, [&](bool fired) MPK_INLINED {
      logits = {words, lane_index()};
      return !V.product.polls || __all_sync(kAllLanes, fired || !awaits || !logits.has_nan()) != 0;
    });
    return logits.top_k();
  }

  static MPK_DEVICE Segment read_segment(const Descriptor& task, const char* words, int index,
                                         int live, int chosen) {
    if (index >= V.segments()) return {0, 0, 0};
    return constant<V>().segment(
        index, live,
        [&](int word) {
          return V.form == kRouted ? chosen : static_cast<int>(ptx::load32(words + 4 * word));
        },
        [&](int value) { Pipeline<C>::report_index(task, value); });
  }
};

}  // namespace mpk::grouped
