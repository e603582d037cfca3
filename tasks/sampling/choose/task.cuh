#pragma once

#include "tasks/pipeline/math_only.cuh"
#include "tasks/sampling/choose/pick.cuh"

namespace mpk::choose {

template <Config C, Variant V>
struct Task : MathOnly<C> {
  static MPK_DEVICE void compute(Pipeline<C>& pipe, const Descriptor& task, Thread me) {
    const Tile tile = task.tile;
    if constexpr (V.waits) pipe.await_inputs();
    if constexpr (V.picks) {
      Pick<C, V> pick(task, tile.row, me);
      pipe.await_inputs();
      const int id = pick.run(task.operands[kSegments].row(tile.row));
      if (me.index() != 0) return;
      ptx::store32(task.operands[kOutput].row(tile.row),
                   id == kNoChoice ? task.scalars[kFallback] : pick.row().id_of(id));
      pick.row().count(task, id);
    } else {
#pragma unroll 1
      for (int i = me.warp; i < tile.rows * tile.columns; i += kMathWarps) {
        const int row = tile.row + i / tile.columns;
        const int segment = tile.column + i % tile.columns;
        const Row<V> logits(task, row);
        pipe.await_inputs();
        if (logits.is_changed()) logits.change(task, row, segment, me.lane);
        sum_up(logits, segment, me.lane, task.operands[kSegments].row(row));
      }
    }
  }

 private:
  static MPK_DEVICE void sum_up(const Row<V>& row, int segment, int lane, char* segments) {
    Tally tally;
    row.template for_each<V.lane_values>(segment, lane, [&](float logit, int id) {
      tally.best.offer({fminf(logit, infinity()), id});  // A NaN becomes +inf.
    });
    tally.share<32>();
    const float largest = tally.best.score;
    if (row.draws()) {
      tally = {};
      row.template for_each<2>(segment, lane, [&](float logit, int id) {
        tally.weight += row.mass(logit, largest);
        tally.best.offer(row.draw(logit, id));
      });
      tally.share<32>();
    }
    if (lane != 0) return;
    ptx::store128(segments + segment * sizeof(Segment),
                  {{__float_as_uint(largest), __float_as_uint(tally.weight),
                    __float_as_uint(tally.best.score), static_cast<u32>(tally.best.id)}});
  }
};

}  // namespace mpk::choose
