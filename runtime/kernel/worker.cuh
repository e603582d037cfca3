// The persistent kernel. Each SM is a worker whose warps walk one list of tasks in four roles:
//
//   loader    queues descriptors and streams weights, as far ahead as the ring allows
//   sentinel  waits for each task's event
//   stagers   bring activations into the ring
//   math      computes, stores and signals
#pragma once

#include "runtime/kernel/launch.h"
#include "tasks/pipeline/loader.cuh"
#include "tasks/ptx/memory.cuh"

namespace mpk {

template <Config C, class... Tasks>
class Worker {
  using Pipe = Pipeline<C>;

 public:
  static MPK_DEVICE void run(const Launch& launch, const Bindings<C.bindings>& bindings) {
    const int warp = Thread::current().warp;
    ptx::Bits128 first{};
    if (warp == kLoaderWarp) first = fetch(launch, 0);
    initialise(launch, warp);
    __syncthreads();
    if (warp < kMathWarps) {
      compute(launch);
    } else if (warp < kSentinelWarp) {
      stage();
    } else if (warp == kSentinelWarp) {
      watch(launch);
    } else {
      load(launch, bindings, first);
    }
  }

 private:
  static constexpr int kPieces = sizeof(Descriptor) / 16;

  /// Warp w sets up slot w. The lanes of one warp would take turns, for 3 us in all.
  static MPK_DEVICE void initialise(const Launch& launch, int warp) {
    static_assert(kStageSlots == kWorkerThreads / 32);
    if (lane_index() != 0) return;
    Control& control = Pipe::control();
    ptx::init_barrier(control.granted[warp], 1);
    ptx::init_barrier(control.loaded[warp], C.bulk_copy ? 1 : 32);
    ptx::init_barrier(control.staged[warp], 1);
    ptx::init_barrier(control.emptied[warp], kMathWarps);
    if (warp < kQueueSlots) {
      ptx::init_barrier(control.posted[warp], 1);
      ptx::init_barrier(control.ready[warp], 1);
      ptx::init_barrier(control.retired[warp], kLoaderWarp);
    }
    // A late event stalls these barriers too; it is the one to report.
    if (warp == 0) control.patience_ms = 2 * launch.deadline_ms;
    if constexpr (C.bulk_copy) ptx::fence_barrier_init();
  }

  /// Calls `visit` with the task's variant, unless none of its rows is live.
  template <class Visit>
  static MPK_DEVICE void dispatch(const Descriptor& task, Visit visit) {
    const int variant = __shfl_sync(kAllLanes, task.tile.rows > 0 ? task.variant : -1, 0);
    int index = 0;
    (void)((variant == index++ && (visit(Tasks{}), true)) || ...);
  }

  /// Calls `visit` with each descriptor that the loader posts.
  template <class Visit>
  static MPK_DEVICE void for_each_task(Pipe& pipe, Visit visit) {
    for (;; ++pipe.task.number) {
      Pipe::wait(Pipe::control().posted, pipe.task);
      const Descriptor& task = Pipe::control().queue[pipe.task.slot()];
      if (__any_sync(kAllLanes, task.variant == kEndOfList || Pipe::stalled())) return;
      visit(task);
      Pipe::arrive(Pipe::control().retired, pipe.task);
    }
  }

  /// Each lane fetches 16 bytes of a descriptor.
  static MPK_DEVICE ptx::Bits128 fetch(const Launch& launch, u32 number) {
    const Descriptor* task = launch.tasks + static_cast<u64>(number) * gridDim.x + blockIdx.x;
    return ptx::load128(reinterpret_cast<const ptx::Bits128*>(task) + lane_index() % kPieces);
  }

  static MPK_DEVICE void load(const Launch& launch, const Bindings<C.bindings>& bindings,
                              ptx::Bits128 piece) {
    Control& control = Pipe::control();
    const int lane = lane_index();
    for (Loader<C> loader;; ++loader.task.number) {
      if (loader.task.number >= kQueueSlots) {
        Pipe::wait(control.retired, {loader.task.number - kQueueSlots});
      }
      if (__any_sync(kAllLanes, Pipe::stalled())) break;
      Descriptor& task = control.queue[loader.task.slot()];
      if (lane < kPieces) reinterpret_cast<ptx::Bits128*>(&task)[lane] = piece;
      __syncwarp();
      if (lane < kMaxOperands && task.operands[lane].binding != 0) {
        task.operands[lane].address += bindings.address[task.operands[lane].binding];
      }
      if (lane == 0) task.tile.rows = task.live_rows(launch.live_items);
      Pipe::arrive(control.posted, loader.task);
      if (task.variant == kEndOfList) break;
      piece = fetch(launch, loader.task.number + 1);
      dispatch(task, [&](auto kind) { kind.load(loader, task); });
    }
    if constexpr (!C.bulk_copy) ptx::wait_for_copies();
  }

  static MPK_DEVICE void watch(const Launch& launch) {
    u32& launches = launch.launches[blockIdx.x].value;
    const u32 earlier = launches;
    Fault fault{};
    Pipe pipe;
    for_each_task(pipe, [&](const Descriptor& task) {
      if (lane_index() == 0 && task.wait_event != kNoEvent && fault.kind == Fault::none) {
        fault = await_event(launch, task, earlier * task.wait_count);
      }
      Pipe::arrive(Pipe::control().ready, pipe.task);
    });
    if (lane_index() != 0) return;
    launches = earlier + 1;
    if (fault.kind != Fault::none) launch.faults[blockIdx.x] = fault;
  }

  /// After a missed deadline the worker stops waiting for events and runs its list to the end:
  /// the results are worthless, but every warp exits and no copy is left in flight.
  static MPK_DEVICE Fault await_event(const Launch& launch, const Descriptor& task, u32 start) {
    const u32* counter = &launch.events[task.wait_event].value;
    const int count = task.wait_count;
    for (Stopwatch watch;;) {
      const int seen = static_cast<int>(ptx::load_acquire(counter) - start);
      if (seen >= count) return {};
      if (!watch.tick() || watch.elapsed_ms() == 1) continue;
      if (watch.elapsed_ms() > launch.deadline_ms ||
          ptx::load_acquire(&launch.aborted->value) != 0) {
        ptx::increment_release(launch.aborted);
        return {Fault::event, task.id, seen};
      }
    }
  }

  static MPK_DEVICE void stage() {
    Pipe pipe;
    for_each_task(pipe, [&](const Descriptor& task) {
      dispatch(task, [&](auto kind) { kind.stage(pipe, task, Thread::current()); });
    });
  }

  static MPK_DEVICE void compute(const Launch& launch) {
    Pipe pipe;
    const int thread = static_cast<int>(threadIdx.x);
    for_each_task(pipe, [&](const Descriptor& task) {
      const int* signals = launch.signals + task.first_signal;
      const u32 event = thread < task.signals ? ptx::load32(signals + thread) : 0;
      dispatch(task, [&](auto kind) { kind.compute(pipe, task, Thread::current()); });
      pipe.await_inputs();  // A task with no live rows still passes on what it waited for.
      Pipe::sync_math();
      if (thread < task.signals) ptx::increment_release(launch.events + event);
      for (int i = thread + kMathThreads; i < task.signals; i += kMathThreads) {
        ptx::increment_release(launch.events + signals[i]);
      }
    });
    if (thread != 0 || !Pipe::stalled()) return;
    const Descriptor& last = Pipe::control().queue[(pipe.task.number - 1) % kQueueSlots];
    launch.faults[blockIdx.x] = {Fault::pipeline, pipe.task.number > 0 ? last.id : 0, 0};
  }
};

}  // namespace mpk
