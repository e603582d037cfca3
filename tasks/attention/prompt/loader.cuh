// The loader finds a task's items, and sets their stages aside.
#pragma once

#include "tasks/attention/prompt/params.h"
#include "tasks/common/elements.cuh"
#include "tasks/pipeline/parts.cuh"

namespace mpk::prompt {

template <Config C, Variant V>
class ItemLoader {
  static constexpr attention::Variant kShape = V.heads.shape;

 public:
  static MPK_DEVICE void run(Loader<C>& loader, Descriptor& task) {
    using namespace attention;
    const Tile tile = task.tile;
    Parts<C> parts(loader, task);
    if constexpr (kShape.waits) {
      parts.post_nothing(true);
      loader.await_inputs();
    }
    int round = 0;
    int before = 0;  // The items of earlier sequences.
    const auto next = [&] { return item_in_round(round, tile.k, tile.depth) - before; };
#pragma unroll 1
    for (int first = 0; first < kShape.sequences; first += 32) {
      const int own = first + lane_index();
      const Descriptor& any = parts.latest();
      const Run run = Share::run_of(constant<V.heads.shape>(), own, tile.rows, [&](int s) {
        return load_integer(any.operands[kRowStarts], s);
      });
      if (!run.valid) Pipeline<C>::report_index(any, run.row);
      int position = run.rows > 0 ? load_integer(any.operands[kPositions], own) : -1;
      if (position > any.scalars[kTablePages] * kPageTokens - run.rows && position >= 0) {
        Pipeline<C>::report_index(any, position);
        position = -1;
      }
      const LaneRuns items(Item::count(constant<V>(), run.rows));
      while (next() < items.total) {
        const int owner = items.owner(next());
        const auto its = [&](int value) { return __shfl_sync(kAllLanes, value, owner); };
        const Item item =
            Item::at(next() - its(items.end - Item::count(constant<V>(), run.rows)), constant<V>(),
                     its(run.row), its(run.rows), its(position), parts.latest().scalars[kWindow]);
        ++round;
        parts.post(next() < items.total || first + 32 < kShape.sequences, [&](Descriptor& part) {
          part.tile = item.tile();
          part.scalars[kSequence] = first + owner;
        });
        grant(loader, item.tiles(constant<V>()));
      }
      before += items.total;
    }
    parts.finish();
  }

 private:
  static MPK_DEVICE void grant(Loader<C>& loader, int tiles) {
#pragma unroll 1
    for (int i = -kShape.blocks(); i < 2 * tiles; ++i)
      loader.grant(i < 0 ? V.query_stage_bytes() : V.stage_bytes());
  }
};

}  // namespace mpk::prompt
