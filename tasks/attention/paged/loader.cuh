// The loader cuts a task into items, posts a descriptor for each, and streams its old keys and
// values. Those were written in earlier runs, so they wait for no event.
#pragma once

#include "tasks/attention/paged/params.h"
#include "tasks/common/elements.cuh"
#include "tasks/pipeline/loader.cuh"

namespace mpk::attention {

template <Config C, Variant V>
struct ItemLoader {
  static MPK_DEVICE void run(Loader<C>& loader, Descriptor& task) {
    const Tile tile = task.tile;
    const int window = task.scalars[kWindow];
    const int lane = lane_index();
    // Lane s looks after the tile's sequence s.
    const int rows = lesser(V.sequence_rows, greater(0, tile.rows - lane * V.sequence_rows));
    int position =
        rows > 0 ? load_integer(task.operands[kPositions], tile.row / V.sequence_rows + lane) : -1;
    if (position > task.scalars[kTablePages] * kPageTokens - rows) {
      Pipeline<C>::report_index(task, position);
      position = -1;
    }
    const int count = Item::count(constant<V>(), rows, position, window);
    const LaneRuns items(count);

    __syncwarp();
    if (tile.slice >= items.total) {
      if (lane == 0) task.tile.rows = 0;
      loader.post();
    }
    for (int index = tile.slice; index < items.total; index += tile.depth) {
      const int sequence = items.owner(index);
      const auto its = [&](int value) { return __shfl_sync(kAllLanes, value, sequence); };
      const Item item = Item::at(index - its(items.end - count), constant<V>(),
                                 tile.row + sequence * V.sequence_rows, its(rows), tile.column,
                                 its(position), window);
      Descriptor& part = index == tile.slice ? task : loader.repeat_task();
      if (lane == 0) {
        item.put_in(part);
        part.goes_on = index + tile.depth < items.total;
      }
      loader.post();
      stream(loader, part, item);
    }
  }

 private:
  /// The stages are the queries, the new keys and then the old ones. The stagers' come first, as a
  /// stager may not wait for a stage that is far ahead of the loader.
  static MPK_DEVICE void stream(Loader<C>& loader, const Descriptor& task, const Item& item) {
    constexpr int kLaneKeys = 32 * kPageTokens;
    const int end = item.first_key + item.old_keys;
    const auto load_pages = [&](int key) {
      const int own = key + lane_index() * kPageTokens;
      const int row = item.table_row(constant<V>(), task.scalars[kTablePages], own);
      return own < end ? load_integer(task.operands[kPages], row) : 0;
    };
    int pages = load_pages(item.first_key);
    for (int i = 0; i < item.query_stages(constant<V>()); ++i) loader.grant(V.query_stage_bytes());
    for (int t = 0; t < item.new_keys(constant<V>()); t += V.stage_tokens())
      loader.grant(V.stage_bytes());

    const int first_block = item.head * V.width() / linear::kBlockK;
    const Operand keys = task.operands[kKeyCache];
    const Operand values = task.operands[kValueCache];
    for (int first = item.first_key; first < end; first += kLaneKeys) {
      const int checked = Pipeline<C>::checked_index(task, pages, task.scalars[kPoolPages]);
      pages = load_pages(first + kLaneKeys);
      for (int key = first; key < lesser(end, first + kLaneKeys); key += V.stage_tokens()) {
        const int page = __shfl_sync(kAllLanes, checked, (key - first) / kPageTokens);
        const u32 offset = (page * kPageTokens + key % kPageTokens) * linear::kLineBytes;
        const Stage stage = loader.template fill<2 * V.blocks(), V.block_bytes()>(
            V.stage_bytes(), lesser(V.stage_tokens(), end - key) * linear::kLineBytes, [&](int i) {
              return (i < V.blocks() ? keys : values).row(first_block + i % V.blocks()) + offset;
            });
        Pipeline<C>::arrive(Pipeline<C>::control().staged, stage);
      }
    }
  }
};

}  // namespace mpk::attention
