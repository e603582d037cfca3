// The task finds its share of the tile's chunks. Both task sets use it.
#pragma once

#include "tasks/attention/mqa/group.cuh"
#include "tasks/pipeline/loader.cuh"

namespace mpk::mqa {

template <Config C, Variant V>
struct Task {
  using Pipe = Pipeline<C>;
  static constexpr int kStages = ceil_div(V.group_rows, V.stage_rows());

  /// Nothing is copied into the stages. As scratch, those bytes would shrink the ring for
  /// every other task of the plan.
  static MPK_DEVICE void load(Loader<C>& loader, const Descriptor& /*task*/) {
    for (int i = 0; i < kStages; ++i) {
      Pipe::publish(loader.grant(kQueryStageBytes));
    }
  }

  static MPK_DEVICE void stage(Pipe& pipe, const Descriptor& task, Thread me) {
    run(pipe, task, me, take(pipe));
  }

  static MPK_DEVICE void compute(Pipe& pipe, const Descriptor& task, Thread me) {
    const Held held = take(pipe);
    for (u32 i = 0; i < kStages; ++i) Pipe::await_stage({{held.first + i}, 0});
    run(pipe, task, me, held);
    for (u32 i = 0; i < kStages; ++i)
      Pipe::arrive(Pipe::control().emptied, Turn<kStageSlots>{held.first + i});
  }

 private:
  struct Held {
    u32 first;
    u32 addresses[2];
  };

  static MPK_DEVICE Held take(Pipe& pipe) {
    const Stage first = pipe.next_stage(kQueryStageBytes);
    const Stage last = kStages > 1 ? pipe.next_stage(kQueryStageBytes) : first;
    return {first.number, {first.address, last.address}};
  }

  /// No stager touches the stages or the scratch before it has met the math warps at a barrier.
  static MPK_DEVICE void run(const Pipe& pipe, const Descriptor& task, Thread me,
                             const Held& held) {
    pipe.await_inputs();
    // Lane g looks after the tile's group g.
    mask_share(task, me, chunks_of(task, tokens_of_group(task, me.lane)));
    score_share(task, held.addresses);
    Pipe::done_reading();
    sync_warps();
  }

  static MPK_DEVICE Range of_lane(Range range, int lane) {
    return {__shfl_sync(kAllLanes, range.begin, lane), __shfl_sync(kAllLanes, range.end, lane)};
  }

  static MPK_DEVICE Range tokens_of_group(const Descriptor& task, int group) {
    const int room = task.scalars[kTokens];
    Range all{room, 0};
#pragma unroll
    for (int i = 0; i < V.group_rows; ++i) {
      const int r = group * V.group_rows + i;
      if (r >= task.tile.rows) continue;
      const Range own = Group<C, V>::tokens_of(task, task.tile.row + r);
      if (own.end > room) {
        Pipe::report_index(task, own.end);
      } else if (own.begin < own.end) {
        all = {lesser(all.begin, own.begin), greater(all.end, own.end)};
      }
    }
    return all;
  }

  static MPK_DEVICE Range chunks_of(const Descriptor& task, Range tokens) {
    if (tokens.begin >= tokens.end) return {};
    if constexpr (V.block_tokens != 0) return {0, ceil_div(task.scalars[kColumns], kChunk)};
    return {tokens.begin / kChunk, ceil_div(tokens.end, kChunk)};
  }

  /// The groups' live chunks are laid end to end, and cut into equal shares. Gives each lane the
  /// part of its group that lies in this task's share.
  static MPK_DEVICE Range own_chunks(const Descriptor& task, Range live) {
    const LaneRuns chunks(live.end - live.begin);
    const int share = ceil_div(chunks.total, task.tile.depth);
    const int first = task.tile.slice * share - chunks.end + live.end;
    return {greater(first, live.begin), lesser(first + share, live.end)};
  }

  static MPK_DEVICE void score_share(const Descriptor& task, const u32 (&stages)[2]) {
#pragma unroll 1
    for (int group = -1;;) {
      // The keys take most registers, so these are found again for each group, not held.
      const Thread me = Thread::current();
      const Range tokens = tokens_of_group(task, me.lane);
      const Range own = own_chunks(task, chunks_of(task, tokens));
      const u32 left = __ballot_sync(kAllLanes, me.lane > group && own.begin < own.end);
      if (left == 0) return;
      group = __ffs(static_cast<int>(left)) - 1;
      Group<C, V>(task, me, task.tile.row + group * V.group_rows, of_lane(tokens, group), stages)
          .score(of_lane(own, group));
    }
  }

  /// The chunks that are not live go round the warps of all the tile's tasks.
  static MPK_DEVICE void mask_share(const Descriptor& task, Thread me, Range live) {
    const Tile tile = task.tile;
    const int columns = task.scalars[kColumns];
    int turn = tile.slice;
#pragma unroll 1
    for (int r = 0; r < tile.rows; ++r, turn = turn + 1 == tile.depth ? 0 : turn + 1) {
      const Range skipped = of_lane(live, r / V.group_rows);
      char* row = task.operands[kOutput].row(tile.row + r);
#pragma unroll 1
      for (int column = turn * 32 * kWarps + me.index(); column < columns;
           column += tile.depth * 32 * kWarps) {
        if (!skipped.has(column / kChunk)) store_element<V.output>(row, column, -infinity());
      }
    }
  }
};

}  // namespace mpk::mqa
