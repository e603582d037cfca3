// The loader cuts a task into items, posts a descriptor for each, and streams its old keys and
// values. As a rule those were written in earlier steps, so they wait for no event.
#pragma once

#include "tasks/attention/paged/params.h"
#include "tasks/common/elements.cuh"
#include "tasks/pipeline/loader.cuh"

namespace mpk::attention {

template <Config C, Variant V>
struct ItemLoader {
  static MPK_DEVICE void run(Loader<C>& loader, Descriptor& first) {
    const Share share = Share::of(first.tile);
    const int live_end = first.tile.row + first.tile.rows;
    const int window = first.scalars[kWindow];
    Descriptor& task = V.waits ? await_event(loader, first) : first;
    // Lane s looks after the share's sequence s.
    const int lane = lane_index();
    const int own = share.first_sequence + lane;
    const Run run = Share::run_of(constant<V>(), own, live_end, [&](int s) {
      return load_integer(task.operands[kRowStarts], s);
    });
    if (!run.valid) Pipeline<C>::report_index(task, run.row);
    int position = run.rows > 0 ? load_integer(task.operands[kPositions], own) : -1;
    if (position > task.scalars[kTablePages] * kPageTokens - run.rows && position >= 0) {
      Pipeline<C>::report_index(task, position);
      position = -1;
    }
    const int count = Item::count(constant<V>(), run.rows, position, window);
    const LaneRuns items(count);

    __syncwarp();
    if (share.turn >= items.total) post_nothing(loader, task, false);
    for (int index = share.turn; index < items.total; index += share.turns) {
      const int owner = items.owner(index);
      const auto its = [&](int value) { return __shfl_sync(kAllLanes, value, owner); };
      const int sequence = share.first_sequence + owner;
      const Item item = Item::at(index - its(items.end - count), constant<V>(), sequence,
                                 V.ragged_rows ? its(run.row) : sequence * V.sequence_rows,
                                 its(run.rows), share.head, its(position), window);
      Descriptor& part = index == share.turn ? task : loader.repeat_task();
      if (lane == 0) {
        item.put_in(part);
        part.goes_on = index + share.turns < items.total;
      }
      loader.post();
      stream(loader, part, item);
    }
  }

 private:
  static MPK_DEVICE void post_nothing(Loader<C>& loader, Descriptor& task, bool goes_on) {
    if (lane_index() == 0) {
      task.tile.rows = 0;
      task.goes_on = goes_on;
    }
    loader.post();
  }

  /// The sentinel waits only for a task that is posted, so an empty part goes ahead. Returns the
  /// next part.
  static MPK_DEVICE Descriptor& await_event(Loader<C>& loader, Descriptor& task) {
    __syncwarp();
    post_nothing(loader, task, true);
    loader.await_inputs();
    if constexpr (C.bulk_copy) ptx::fence_async_global();
    return loader.repeat_task();
  }

  /// The stages are the queries, the new keys and then the old ones. The stagers' come first, as a
  /// stager may not wait for a stage that is far ahead of the loader.
  static MPK_DEVICE void stream(Loader<C>& loader, const Descriptor& task, const Item& item) {
    constexpr int kLaneKeys = 32 * kPageTokens;
    constexpr bool kShared = V.query_blocks() > 1;
    const int end = item.first_key + item.old_keys;
    const auto load_pages = [&](int key) {
      const int own = key + lane_index() * kPageTokens;
      const int row = item.table_row(task.scalars[kTablePages], own);
      return own < end ? load_integer(task.operands[kPages], row) : 0;
    };
    int pages = load_pages(item.first_key);
    const int query_count = item.query_stages(constant<V>());
    const int staged = query_count + constant<V>().stages_for(item.new_keys(constant<V>()));
#pragma unroll 1
    for (int i = 0; i < staged; ++i)
      loader.grant(i < query_count ? V.query_stage_bytes() : V.stage_bytes());

    const int first_block = item.head * V.width() / linear::kBlockK;
    const Operand keys = task.operands[kKeyCache];
    const Operand values = task.operands[kValueCache];
    for (int first = item.first_key; first < end; first += kLaneKeys) {
      const int checked = Pipeline<C>::checked_index(task, pages, task.scalars[kPoolPages]);
      pages = load_pages(first + kLaneKeys);
      for (int key = first; key < lesser(end, first + kLaneKeys); key += V.stage_tokens()) {
        const int page = __shfl_sync(kAllLanes, checked, (key - first) / kPageTokens);
        const u32 offset = (page * kPageTokens + key % kPageTokens) * linear::kLineBytes;
        const Stage stage = loader.template fill<V.caches() * V.blocks(), V.block_bytes(), kShared>(
            V.stage_bytes(), lesser(V.stage_tokens(), end - key) * linear::kLineBytes, [&](int i) {
              return (i < V.blocks() ? keys : values).row(first_block + i % V.blocks()) + offset;
            });
        Pipeline<C>::publish(stage);
      }
    }
  }
};

}  // namespace mpk::attention
