// The loader finds this task's items, and posts each as a linear task.
#pragma once

#include "tasks/gemm/grouped/params.h"
#include "tasks/gemm/linear/task.cuh"

namespace mpk::grouped {

template <Config C, Variant V>
struct Task : linear::Task<C, V.product> {
  using Linear = linear::Task<C, V.product>;

  static MPK_DEVICE void expand(Loader<C>& loader, Descriptor& task) {
    const Tile tile = task.tile;
    const char* words = task.operands[linear::kRows].row(0);
    Poster poster(loader, task);
    if (V.form == kScheduled && loader.awaited != tile.k) {
      poster.post({}, 0, true);
      loader.await_inputs();
      loader.awaited = tile.k;
    }
    int next = tile.column;  // Among the items of the segments that are still to come.
#pragma unroll 1
    for (int first = 0; first < V.segments(); first += 32) {
      const Segment own = read_segment(poster.latest(), words, first + lane_index(), tile.rows);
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
  class Poster {
   public:
    MPK_DEVICE Poster(Loader<C>& loader, Descriptor& task) : loader_(loader), latest_(&task) {
      __syncwarp();
      if (V.form == kScheduled && lane_index() == 0)
        task.operands[linear::kRows].address += dispatch::list_offset(V.groups, V.rows);
    }

    [[nodiscard]] MPK_DEVICE const Descriptor& latest() const { return *latest_; }

    MPK_DEVICE void post(const Tile& tile, int group, bool goes_on) {
      if (started_) latest_ = &loader_.repeat_task();
      if (lane_index() == 0) {
        latest_->tile = tile;
        latest_->goes_on = goes_on;
        constant<V>().move_weights(*latest_, group - group_);
      }
      loader_.post();
      group_ = group;
      started_ = true;
      finished_ = !goes_on;
    }

    MPK_DEVICE void finish() {
      if (!finished_) post({}, 0, false);
    }

   private:
    Loader<C>& loader_;
    Descriptor* latest_;
    int group_ = 0;
    bool started_ = false, finished_ = false;
  };

  static MPK_DEVICE Segment read_segment(const Descriptor& task, const char* words, int index,
                                         int live) {
    if (index >= V.segments()) return {0, 0, 0};
    return constant<V>().segment(
        index, live, [&](int word) { return static_cast<int>(ptx::load32(words + 4 * word)); },
        [&](int value) { Pipeline<C>::report_index(task, value); });
  }
};

}  // namespace mpk::grouped
