// The warp that deals with other SMs. It waits for each task's event, signals for each task that
// the math has finished, ends each step of a loop, and keeps the worker's deadlines.
//
// A signal waits for the task's stores to land, a microsecond or more that the math does not lose.
#pragma once

#include "runtime/kernel/launch.h"
#include "tasks/pipeline/pipeline.cuh"

namespace mpk {

/// Counts the clock ticks that a spinning thread sees, so time spent preempted counts as one.
class Stopwatch {
 public:
  /// Whether another millisecond has passed.
  MPK_DEVICE bool tick() {
    const u32 now = ptx::millisecond_tick();
    if (now == last_) return false;
    last_ = now;
    ++elapsed_ms_;
    return true;
  }
  [[nodiscard]] MPK_DEVICE int elapsed_ms() const { return elapsed_ms_; }

 private:
  u32 last_ = 0;
  int elapsed_ms_ = 0;
};

template <Config C>
class Sentinel {
  using Pipe = Pipeline<C>;
  using TaskTurn = Turn<kQueueSlots>;

 public:
  explicit MPK_DEVICE Sentinel(const Launch& launch)
      : launch_(launch),
        runs_(launch.runs[blockIdx.x].value),
        started_(C.loops ? ptx::millisecond_tick() : 0) {}

  MPK_DEVICE void run() {
    u32 event = 0;  // This lane's signal for the task before.
    for (TaskTurn turn{0}; await_worker(Pipe::control().posted, turn); ++turn.number) {
      const Descriptor& task = Pipe::control().queue[turn.slot()];
      const u32 next_event = lane_index() < task.signals ? signal_of(task, lane_index()) : 0;
      const bool overlaps = task.overlaps != 0;
      if (!overlaps && !pass_on_before(turn, event)) break;
      if (task.variant == kEndOfList) break;
      await(task);
      Pipe::arrive(Pipe::control().ready, turn);
      if (overlaps && !pass_on_before(turn, event)) break;
      event = next_event;
    }
    if (lane_index() == 0) report();
  }

 private:
  [[nodiscard]] MPK_DEVICE u32 signal_of(const Descriptor& task, int index) const {
    return ptx::load32(launch_.signals + task.first_signal + index);
  }

  /// Waits for the task before `turn` to finish, and signals for it. Returns false on a stall.
  MPK_DEVICE bool pass_on_before(TaskTurn turn, u32 event) {
    if (turn.number-- == 0) return true;
    const Descriptor& task = Pipe::control().queue[turn.slot()];
    const int signals = task.goes_on != 0 ? 0 : task.signals;
    latest_ = task.id;
    if (!await_worker(Pipe::control().finished, turn)) return false;
    for (int i = lane_index(); i < signals; i += 32) {
      ptx::increment_release(launch_.events + (i < 32 ? event : signal_of(task, i)));
    }
    Pipe::arrive(Pipe::control().retired, turn);
    return true;
  }

  /// Whichever warp of the worker is stuck, this one soon waits here. Returns false on a stall.
  MPK_DEVICE bool await_worker(u64 (&barriers)[kQueueSlots], TaskTurn turn) {
    for (Stopwatch watch; !__all_sync(
             kAllLanes, ptx::poll<C.bulk_copy != 0>(barriers[turn.slot()], turn.parity()));) {
      if (__any_sync(kAllLanes, watch.tick() && watch.elapsed_ms() > launch_.deadline_ms)) {
        give_up({Fault::pipeline, latest_});
        *static_cast<volatile int*>(&Pipe::control().stalled) = 1;
        return false;
      }
    }
    return true;
  }

  MPK_DEVICE void await(const Descriptor& task) {
    if (C.loops && task.variant == kEndOfStep) {
      end_step();
    } else if (lane_index() == 0 && task.wait_event != kNoEvent) {
      await_count(launch_.events[task.wait_event], runs_ * task.wait_count, task.wait_count,
                  {Fault::event, task.id});
      if constexpr (C.traces) launch_.times[task.id].fired = ptx::nanoseconds();
    }
  }

  /// The host reads a loop's results as they come, so it learns of a missed deadline before any
  /// task goes on without its inputs.
  MPK_DEVICE void give_up(Fault fault) {
    fault_ = fault;
    if (lane_index() == 0) launch_.faults[blockIdx.x] = fault;
    ptx::fence_system();
  }

  MPK_DEVICE void report() {
    launch_.runs[blockIdx.x].value = runs_ + 1;
    if (const u64 bad = Pipe::control().bad_index; bad != 0 && fault_.kind == Fault::none) {
      fault_ = {Fault::index, static_cast<int>(bad >> 32) - 1, static_cast<int>(bad)};
    }
    if (fault_.kind != Fault::none) launch_.faults[blockIdx.x] = fault_;
  }

  /// Returns how far the counter is past `start`. After a missed deadline the worker stops waiting
  /// and runs its list to the end: the results are worthless, but every warp exits and no copy is
  /// left in flight.
  MPK_DEVICE int await_count(const Counter& counter, u32 start, int count, Fault late) {
    for (Stopwatch watch; fault_.kind == Fault::none;) {
      late.seen = static_cast<int>(ptx::load_acquire(&counter.value) - start);
      if (late.seen >= count) return late.seen;
      if (!watch.tick() || watch.elapsed_ms() == 1) continue;
      if (watch.elapsed_ms() > launch_.deadline_ms || aborted()) {
        give_up(late);
        ptx::increment_release(launch_.aborted);
      }
    }
    return 0;
  }

  [[nodiscard]] MPK_DEVICE bool aborted() const {
    return *static_cast<volatile u32*>(&launch_.aborted->value) != 0;
  }

  /// Meets the other workers, and tells the loader whether the table runs again. A worker that
  /// wants to stop adds more than all arrivals do. One that goes on may be a step ahead of another,
  /// so the steps take two counters in turn.
  MPK_DEVICE void end_step() {
    constexpr int kStop = 1 << 20;
    if (lane_index() == 0) {
      Counter& arrivals = launch_.arrivals[step_ % 2];
      const int workers = static_cast<int>(gridDim.x);
      ptx::increment_release(&arrivals, wants_to_stop() ? kStop : 1);
      const bool goes_on =
          await_count(arrivals, step_ / 2 * workers, workers, {Fault::step}) == workers;
      Pipe::control().goes_on = goes_on;
      runs_ += goes_on ? 1 : 0;
    }
    ++step_;
  }

  /// The worker that has written the flag is the last to finish, so another asks the host.
  [[nodiscard]] MPK_DEVICE bool wants_to_stop() const {
    const u32 flag_worker = launch_.flag_worker;
    if (fault_.kind != Fault::none) return true;
    if (blockIdx.x == flag_worker && ptx::load32(launch_.flag) == 0) return true;
    return blockIdx.x == (flag_worker + 1 == gridDim.x ? 0 : flag_worker + 1) &&
           (*launch_.loop.interrupted != 0 || ptx::ticks_since(started_) >= launch_.loop.slice_ms);
  }

  const Launch& launch_;
  u32 runs_;  ///< Of the table, before the current one. Only lane 0 keeps it.
  u32 started_;
  int step_ = 0;
  int latest_ = 0;  ///< The last task whose end it has waited for.
  Fault fault_{};
};

}  // namespace mpk
