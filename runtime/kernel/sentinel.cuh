// The warp that waits for other SMs: for each task's event, and for the end of each step of a loop.
#pragma once

#include "runtime/kernel/launch.h"
#include "tasks/pipeline/pipeline.cuh"

namespace mpk {

template <Config C>
class Sentinel {
 public:
  explicit MPK_DEVICE Sentinel(const Launch& launch)
      : launch_(launch),
        runs_(launch.runs[blockIdx.x].value),
        started_(C.loops ? ptx::millisecond_tick() : 0) {}

  MPK_DEVICE void await(const Descriptor& task) {
    if (C.loops && task.variant == kEndOfStep) {
      end_step();
    } else if (lane_index() == 0 && task.wait_event != kNoEvent) {
      await_count(launch_.events[task.wait_event], runs_ * task.wait_count, task.wait_count,
                  {Fault::event, task.id});
    }
  }

  MPK_DEVICE void finish() const {
    if (lane_index() != 0) return;
    launch_.runs[blockIdx.x].value = runs_ + 1;
    if (fault_.kind != Fault::none) launch_.faults[blockIdx.x] = fault_;
  }

 private:
  /// Returns how far the counter is past `start`. After a missed deadline the worker stops waiting
  /// and runs its list to the end: the results are worthless, but every warp exits and no copy is
  /// left in flight.
  MPK_DEVICE int await_count(const Counter& counter, u32 start, int count, Fault late) {
    for (Stopwatch watch; fault_.kind == Fault::none;) {
      late.seen = static_cast<int>(ptx::load_acquire(&counter.value) - start);
      if (late.seen >= count) return late.seen;
      if (!watch.tick() || watch.elapsed_ms() == 1) continue;
      if (watch.elapsed_ms() > launch_.deadline_ms || aborted()) {
        ptx::increment_release(launch_.aborted);
        fault_ = late;
      }
    }
    return 0;
  }

  [[nodiscard]] MPK_DEVICE bool aborted() const {
    return *static_cast<volatile u32*>(&launch_.aborted->value) != 0;
  }

  /// Tells the loader whether the table runs again.
  MPK_DEVICE void end_step() {
    bool goes_on = false;
    if (blockIdx.x == 0) {
      goes_on = decide();
    } else if (lane_index() == 0) {
      goes_on = await_count(*launch_.loop.decisions, 2 * step_, 1, {Fault::step}) == 2;
    }
    if (lane_index() == 0) Pipeline<C>::control().goes_on = goes_on;
    runs_ += goes_on ? 1 : 0;
    ++step_;
  }

  /// The first worker feeds the tokens back, once all have finished the step.
  MPK_DEVICE bool decide() {
    const Loop& loop = launch_.loop;
    const int lane = lane_index();
    bool has_time = false;
    if (lane == 0) {
      has_time = *loop.interrupted == 0 && step_ + 1 < loop.steps &&
                 ptx::ticks_since(started_) < loop.slice_ms;
      await_count(*loop.arrivals, step_ * gridDim.x, static_cast<int>(gridDim.x), {Fault::step});
    }
    __syncwarp();
    const bool failed = aborted();
    Loop::Fed fed[kMaxLoopRows / 32];
    bool any_row = false;
#pragma unroll
    for (int i = 0; i < kMaxLoopRows / 32; ++i) {
      fed[i] = lane + 32 * i < launch_.live_items ? loop.feed(lane + 32 * i)
                                                  : Loop::Fed{kNoToken, false};
      any_row |= fed[i].goes_on;
    }
    const bool goes_on = __any_sync(kAllLanes, any_row) && has_time && !failed;
    __syncwarp();
    if (lane == 0) ptx::increment_release(loop.decisions, goes_on ? 2 : 1);
    __syncwarp();
    // After the release, which would otherwise wait for these to cross the bus.
#pragma unroll
    for (int i = 0; i < kMaxLoopRows / 32; ++i) {
      if (fed[i].token == kNoToken || failed) continue;
      loop.outbox[step_ * launch_.live_items + lane + 32 * i] = fed[i].token;
    }
    return goes_on;
  }

  const Launch& launch_;
  u32 runs_;  ///< Of the table, before the current one. Only lane 0 keeps it.
  u32 started_;
  int step_ = 0;
  Fault fault_{};
};

}  // namespace mpk
