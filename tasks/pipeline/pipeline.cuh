// What every warp of a worker shares: its shared memory, and its place in the queue and the ring.
#pragma once

#include "tasks/pipeline/config.h"
#include "tasks/ptx/barrier.cuh"
#include "tasks/ptx/memory.cuh"

extern __shared__ __attribute__((aligned(mpk::kStageAlign))) char mpk_shared_memory[];

namespace mpk {

constexpr u32 kAllLanes = 0xffffffffU;

MPK_DEVICE int lane_index() { return static_cast<int>(threadIdx.x % 32); }

/// A thread's place in the worker. Tasks derive their addresses from this and not from threadIdx,
/// which would let the compiler work out those of every variant at the start, and spill them.
struct Thread {
  int warp;
  int lane;

  static MPK_DEVICE Thread current() {
    const u32 index = ptx::opaque(threadIdx.x);
    // The shuffle tells the compiler that the warp is the same in every lane.
    return {static_cast<int>(__shfl_sync(kAllLanes, index / 32, 0) % 16),
            static_cast<int>(index % 32)};
  }
  [[nodiscard]] MPK_DEVICE int index() const { return warp * 32 + lane; }
};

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

/// The `number`th use of a circular array of barriers.
template <int Slots>
struct Turn {
  u32 number;
  [[nodiscard]] MPK_DEVICE u32 slot() const { return number % Slots; }
  [[nodiscard]] MPK_DEVICE u32 parity() const { return number / Slots % 2; }
};

/// A run of bytes in the ring. Stages are handed out and released in order.
struct Stage : Turn<kStageSlots> {
  u32 address;

  /// The stager warps take the stages in turn, so that each waits for L2 while the others work.
  [[nodiscard]] MPK_DEVICE bool is_turn_of(Thread stager) const {
    return static_cast<int>(number % kStagerWarps) == stager.warp - kMathWarps;
  }
};

/// Every warp walks the same tasks and stages, each with its own copy of this cursor.
template <Config C>
class Pipeline {
 public:
  static MPK_DEVICE Control& control() {
    return *reinterpret_cast<Control*>(mpk_shared_memory + control_offset(C));
  }
  static MPK_DEVICE float* scratch() {
    return reinterpret_cast<float*>(mpk_shared_memory + C.ring_bytes);
  }
  static MPK_DEVICE float* notes(const Stage& stage) {
    return reinterpret_cast<float*>(mpk_shared_memory + notes_offset(C)) +
           stage.slot() * C.note_floats;
  }

  /// Waits for a barrier inside the worker. Past the deadline this and all later waits fall
  /// through, so that the kernel runs to its end and reports the fault.
  static MPK_DEVICE void wait(u64& barrier, u32 parity) {
    if (passed(barrier, parity)) return;
    volatile int& patience_ms = control().patience_ms;
    for (Stopwatch watch; !passed(barrier, parity);) {
      if (watch.tick() && watch.elapsed_ms() > patience_ms) {
        patience_ms = 0;
        break;
      }
    }
  }

  template <int Slots>
  static MPK_DEVICE void wait(u64 (&barriers)[Slots], Turn<Slots> turn) {
    wait(barriers[turn.slot()], turn.parity());
  }

  /// Waits for a stage's weights and its activations. The first two tests overlap.
  static MPK_DEVICE void await_stage(const Stage& stage) {
    const bool loaded = passed(control().loaded[stage.slot()], stage.parity());
    const bool staged = passed(control().staged[stage.slot()], stage.parity());
    if (loaded && staged) return;
    wait(control().loaded, stage);
    wait(control().staged, stage);
  }

  static MPK_DEVICE bool stalled() {
    return *static_cast<volatile int*>(&control().patience_ms) == 0;
  }

  /// Makes the run end in an error that names this index.
  static MPK_DEVICE void report_index(const Descriptor& task, int index) {
    *static_cast<volatile u64*>(&control().bad_index) =
        static_cast<u64>(task.id + 1) << 32 | static_cast<u32>(index);
  }

  /// An index from device memory, if it is in [0, count). Any other is reported, and becomes 0.
  static MPK_DEVICE int checked_index(const Descriptor& task, int index, int count) {
    if (index >= 0 && index < count) return index;
    report_index(task, index);
    return 0;
  }

  /// One arrival for the whole warp.
  template <int Slots>
  static MPK_DEVICE void arrive(u64 (&barriers)[Slots], Turn<Slots> turn) {
    __syncwarp();
    if (lane_index() == 0) ptx::arrive(barriers[turn.slot()]);
  }

  static MPK_DEVICE void sync_math() { ptx::named_barrier<1, kMathThreads>(); }

  /// Returns once the current task may read its activations.
  MPK_DEVICE void await_inputs() const { wait(control().ready, task); }

  MPK_DEVICE Stage next_stage(u32 bytes) {
    if (head_ + bytes > C.ring_bytes) head_ = 0;
    const Stage stage{{stages_++}, ptx::shared_address(mpk_shared_memory) + head_};
    head_ += bytes;
    return stage;
  }

  Turn<kQueueSlots> task{0};

 private:
  static MPK_DEVICE bool passed(u64& barrier, u32 parity) {
    if constexpr (C.bulk_copy) {
      return ptx::try_wait(barrier, parity);
    } else {
      if (ptx::test_wait(barrier, parity)) return true;
      __nanosleep(20);  // Leaves issue slots to the warps that have work.
      return false;
    }
  }

  u32 stages_ = 0;
  u32 head_ = 0;
};

}  // namespace mpk
