// The persistent kernel. Each SM is a worker whose warps walk one list of tasks in four roles:
//
//   loader    queues descriptors and streams weights, as far ahead as the ring allows
//   sentinel  waits for each task's event, and signals for it when it has finished
//   stagers   bring activations into the ring
//   math      computes and stores
#pragma once

#include "runtime/kernel/sentinel.cuh"
#include "runtime/kernel/timeline.cuh"
#include "tasks/pipeline/loader.cuh"
#include "tasks/ptx/memory.cuh"

namespace mpk {

template <Config C, class... Tasks>
class Worker {
  using Pipe = Pipeline<C>;
  static constexpr int kSentinelWarp = kMathWarps + stager_warps(C);
  static constexpr int kLoaderWarp = kSentinelWarp + 1;

 public:
  static MPK_DEVICE void run(const Launch& launch, const Bindings<C.bindings>& bindings) {
    const int warp = Thread::current().warp;
    ptx::Bits128 first{};
    if (!C.wide && warp == kLoaderWarp) first = fetch(launch, 0);
    initialise(warp);
    if (C.wide && warp + kLoaderWarp + 1 < kStageSlots) initialise(warp + kLoaderWarp + 1);
    __syncthreads();
    if (warp < kMathWarps) {
      if constexpr (shifts_registers(C))
        ptx::take_registers<C.wide ? kWideMathRegisters : kMathRegisters>();
      compute(launch);
      return;
    }
    if constexpr (shifts_registers(C))
      ptx::give_registers<C.wide ? kWideOtherRegisters : kOtherRegisters>();
    if (warp < kSentinelWarp) {
      stage();
    } else if (warp == kSentinelWarp) {
      Sentinel<C>(launch).run();
    } else {
      load(launch, bindings, first);
    }
  }

  /// Whether each narrow MMA that the tasks use gives what its emulation does.
  static MPK_DEVICE bool mmas_agree(float tolerance) {
    const auto agrees = [&](auto kind) {
      if constexpr (requires { kind.mma_agrees(tolerance); }) return kind.mma_agrees(tolerance);
      return true;
    };
    return (agrees(Tasks{}) && ...);
  }

 private:
  /// Warp w sets up slot w. The lanes of one warp would take turns, for 3 us in all.
  static MPK_DEVICE void initialise(int warp) {
    if (lane_index() != 0) return;
    Control& control = Pipe::control();
    ptx::init_barrier(control.granted[warp], 1);
    ptx::init_barrier(control.loaded[warp], C.bulk_copy ? 1 : 32);
    ptx::init_barrier(control.staged[warp], Pipe::kShares);
    ptx::init_barrier(control.emptied[warp], kMathWarps);
    if (warp < kQueueSlots) {
      ptx::init_barrier(control.posted[warp], 1);
      ptx::init_barrier(control.ready[warp], 1);
      ptx::init_barrier(control.finished[warp], kMathWarps);
      ptx::init_barrier(control.retired[warp], stager_warps(C) + 1);
    }
    if (warp == 0) control.stalled = 0;
    if (warp == 1) control.bad_index = 0;
    if constexpr (C.bulk_copy) ptx::fence_barrier_init();
  }

  /// Calls `visit` with the task's variant. Returns false instead if none of its rows is live.
  template <class Visit>
  static MPK_DEVICE bool dispatch(const Descriptor& task, Visit visit) {
    const int variant = __shfl_sync(kAllLanes, task.tile.rows > 0 ? task.variant : -1, 0);
    int index = 0;
    return ((variant == index++ && (visit(Tasks{}), true)) || ...);
  }

  /// Calls `visit` with each descriptor that the loader posts.
  template <class Visit>
  static MPK_DEVICE void for_each_task(Pipe& pipe, Visit visit) {
    for (;; ++pipe.task.number) {
      Pipe::wait(Pipe::control().posted, pipe.task);
      const Descriptor& task = Pipe::control().queue[pipe.task.slot()];
      if (__any_sync(kAllLanes, task.variant == kEndOfList || Pipe::stalled())) return;
      visit(task);
    }
  }

  static MPK_DEVICE ptx::Bits128 fetch(const Launch& launch, u32 number) {
    const Descriptor* task = launch.tasks + static_cast<u64>(number) * gridDim.x + blockIdx.x;
    return ptx::load128(reinterpret_cast<const ptx::Bits128*>(task) +
                        lane_index() % kDescriptorPieces);
  }

  static MPK_DEVICE void load(const Launch& launch, const Bindings<C.bindings>& bindings,
                              ptx::Bits128 piece) {
    const int lane = lane_index();
    u32 index = 0;  // In the list.
    u32 step = 0;
    bool loops = C.loops && launch.loop.steps > 1;
    for (Loader<C> loader;; ++loader.task.number) {
      // A wide worker's loader has no registers to hold the next descriptor in, and no hurry.
      if constexpr (C.wide) piece = fetch(launch, index);
      Descriptor& task = loader.free_task();
      if (__any_sync(kAllLanes, Pipe::stalled())) break;
      if (lane < kDescriptorPieces) reinterpret_cast<ptx::Bits128*>(&task)[lane] = piece;
      __syncwarp();
      if (const u32 binding = lane < kMaxOperands ? task.operands[lane].binding : 0; binding != 0) {
        task.operands[lane].address +=
            bindings.address[binding] + (C.loops ? launch.loop.offset(binding, step) : 0);
      }
      const bool at_end = __any_sync(kAllLanes, task.variant == kEndOfList);
      if (lane == 0) task.tile.rows = task.live_rows(launch.live_items);
      __syncwarp();
      if (!at_end) {
        ++index;
        if constexpr (!C.wide) piece = fetch(launch, index);
        start(loader, task);
      } else if (!loops) {
        loader.post();
        break;
      } else {
        const ptx::Bits128 first = fetch(launch, 0);
        loops = end_step(loader, task);
        if (!loops) continue;  // To post the end of the list after all.
        piece = first;
        index = 0;
        loops = ++step + 1 < static_cast<u32>(launch.loop.steps);
      }
    }
    if constexpr (!C.bulk_copy) ptx::wait_for_copies();
  }

  /// A task whose size depends on device values has `expand`, which posts it, maybe in parts.
  static MPK_DEVICE void start(Loader<C>& loader, Descriptor& task) {
    const bool is_live = dispatch(task, [&](auto kind) MPK_INLINED {
      if constexpr (requires { kind.expand(loader, task); }) {
        kind.expand(loader, task);
      } else {
        loader.post();
        kind.load(loader, task);
      }
    });
    if (!is_live) loader.post();
  }

  /// Returns whether the table runs again, once every worker has finished it.
  static MPK_DEVICE bool end_step(Loader<C>& loader, Descriptor& task) {
    if (lane_index() == 0) task.variant = kEndOfStep;
    loader.post();
    loader.await_inputs();
    loader.awaited = -1;
    // The next step's copies read what this step's stores added to the caches.
    if constexpr (C.bulk_copy) ptx::fence_async_global();
    return Pipe::control().goes_on != 0;
  }

  static MPK_DEVICE void stage() {
    Pipe pipe;
    for_each_task(pipe, [&](const Descriptor& task) MPK_INLINED {
      dispatch(task, [&](auto kind) MPK_INLINED { kind.stage(pipe, task, Thread::current()); });
      Pipe::arrive(Pipe::control().retired, pipe.task);
    });
    if constexpr (C.wide) ptx::wait_for_copies();
  }

  static MPK_DEVICE void compute(const Launch& launch) {
    Pipe pipe;
    Timeline<C> timeline(launch);
    for_each_task(pipe, [&](const Descriptor& task) MPK_INLINED {
      timeline.start(task);
      dispatch(task, [&](auto kind) MPK_INLINED { kind.compute(pipe, task, Thread::current()); });
      timeline.end(pipe, task);
      Pipe::arrive(Pipe::control().finished, pipe.task);
      Pipe::sync_math();  // The next task takes over the scratch, and may skip stages.
    });
  }
};

}  // namespace mpk
