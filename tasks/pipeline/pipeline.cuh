// What every warp of a worker shares: its shared memory, and its place in the queue and the ring.
//
// A warp issues a dependent instruction only every few cycles, and at batch 1 a stage's product
// takes about 130. So what runs once a stage, or between an event and a store, is kept short.
#pragma once

#include "tasks/pipeline/config.h"
#include "tasks/ptx/barrier.cuh"
#include "tasks/ptx/clock.cuh"
#include "tasks/ptx/memory.cuh"

extern __shared__ __attribute__((aligned(mpk::kStageAlign))) char mpk_shared_memory[];

namespace mpk {

constexpr u32 kAllLanes = 0xffffffffU;

MPK_DEVICE int lane_index() { return static_cast<int>(threadIdx.x % 32); }

/// Tells the compiler that a value is the same in every lane. What follows from it can then stay
/// in the uniform registers that WGMMA and bulk copies take, and branch with no reconvergence.
template <class T>
MPK_DEVICE T uniform(T value) {
  return __shfl_sync(kAllLanes, value, 0);
}

/// A thread's place in the worker. Tasks derive their addresses from this and not from threadIdx,
/// which would let the compiler work out those of every variant at the start, and spill them.
struct Thread {
  int warp;
  int lane;

  static MPK_DEVICE Thread current() {
    const u32 index = ptx::opaque(threadIdx.x);
    return {static_cast<int>(uniform(index / 32) % 16), static_cast<int>(index % 32)};
  }
  [[nodiscard]] MPK_DEVICE int index() const { return warp * 32 + lane; }
};

/// The `number`th use of a circular array of barriers.
template <int Slots>
struct Turn {
  u32 number;
  [[nodiscard]] MPK_DEVICE u32 slot() const { return number % Slots; }
  [[nodiscard]] MPK_DEVICE u32 parity() const { return number / Slots % 2; }
};

/// A run of bytes in the ring. Stages are handed out in order.
struct Stage : Turn<kStageSlots> {
  u32 address;
};

/// Consecutive stages of one size, of which a warp may take any.
///
/// A barrier shows only the parity of its phase. So a warp may wait for a stage only if it knows
/// that the same barrier is done with the stage 16 before.
template <u32 RingBytes, u32 Bytes>
class Stages {
 public:
  MPK_DEVICE Stages(u32 first, u32 head)
      : first_(first), head_(head), in_first_lap_((RingBytes - head) / Bytes) {}

  MPK_DEVICE Stage operator[](u32 index) const {
    return {{first_ + index}, ptx::shared_address(mpk_shared_memory) + offset(index)};
  }

  [[nodiscard]] MPK_DEVICE u32 offset(u32 index) const {
    return index < in_first_lap_ ? head_ + index * Bytes
                                 : (index - in_first_lap_) % (RingBytes / Bytes) * Bytes;
  }

 private:
  u32 first_;
  u32 head_;
  u32 in_first_lap_;
};

/// Every warp walks the same tasks and stages, each with its own copy of this cursor.
template <Config C>
class Pipeline {
 public:
  static constexpr int kShares = C.wide ? 1 : kStageShares;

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

  /// Waits for a barrier inside the worker. The sentinel keeps the deadline: once it declares a
  /// stall, all these waits fall through, so that the kernel ends and reports the fault.
  static MPK_DEVICE void wait(u64& barrier, u32 parity) {
    ptx::wait_unless<C.bulk_copy != 0>(barrier, parity, control().stalled);
  }

  template <int Slots>
  static MPK_DEVICE void wait(u64 (&barriers)[Slots], Turn<Slots> turn) {
    wait(barriers[turn.slot()], turn.parity());
  }

  /// Waits for a stage that a stager fills alone.
  static MPK_DEVICE void await_staged(const Stage& stage) {
    timed_wait(control().staged, stage, control().input_wait_ns);
  }

  /// Waits for a stage's activations and its weights.
  static MPK_DEVICE void await_stage(const Stage& stage) {
    if constexpr (C.traces) {
      await_staged(stage);
      timed_wait(control().loaded, stage, control().weight_wait_ns);
    } else {
      ptx::wait_for_both<C.bulk_copy != 0>(control().loaded[stage.slot()],
                                           control().staged[stage.slot()], stage.parity(),
                                           control().stalled);
    }
  }

  /// Returns once the current task may read its activations.
  MPK_DEVICE void await_inputs() const {
    timed_wait(control().ready, task, control().input_wait_ns);
  }

  static MPK_DEVICE bool stalled() { return *static_cast<volatile int*>(&control().stalled) != 0; }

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

  /// One arrival for the whole warp, or `Count` where it stands for that many.
  template <int Count = 1, int Slots>
  static MPK_DEVICE void arrive(u64 (&barriers)[Slots], Turn<Slots> turn) {
    __syncwarp();
    if (lane_index() < Count) ptx::arrive(barriers[turn.slot()]);
  }

  /// Says that this warp, which is one of `Team`, has put its activations in a stage.
  template <int Team = 1>
  static MPK_DEVICE void publish(Turn<kStageSlots> stage) {
    arrive<kShares / Team>(control().staged, stage);
  }

  /// Loads read through the generic proxy; fence before a bulk copy may refill their stage.
  static MPK_DEVICE void done_reading() {
    if constexpr (C.bulk_copy) ptx::fence_async_shared();
  }

  static MPK_DEVICE void sync_stagers() { ptx::named_barrier<3, 32 * kStagerWarps>(); }
  static MPK_DEVICE void sync_math() { ptx::named_barrier<1, kMathThreads>(); }
  static MPK_DEVICE bool any_math(bool vote) {
    return ptx::named_barrier_any<1, kMathThreads>(vote);
  }

  /// Moves past the next `count` stages. Every warp that uses a cursor must take the same ones.
  template <u32 Bytes>
  MPK_DEVICE Stages<C.ring_bytes, Bytes> take_stages(u32 count) {
    const Stages<C.ring_bytes, Bytes> stages(uniform(stages_), uniform(head_));
    stages_ += count;
    if (count > 0) head_ = stages.offset(count - 1) + Bytes;
    return stages;
  }

  /// The same for one.
  MPK_DEVICE Stage next_stage(u32 bytes) {
    if (head_ + bytes > C.ring_bytes) head_ = 0;
    const Stage stage{{stages_++}, ptx::shared_address(mpk_shared_memory) + head_};
    head_ += bytes;
    return stage;
  }

  Turn<kQueueSlots> task{0};

 private:
  /// When tracing, the first thread adds up its time in such waits.
  template <int Slots>
  static MPK_DEVICE void timed_wait(u64 (&barriers)[Slots], Turn<Slots> turn, u32& total_ns) {
    if constexpr (C.traces) {
      if (ptx::test_wait(barriers[turn.slot()], turn.parity())) return;
      const u32 start = ptx::nanoseconds();
      wait(barriers, turn);
      if (threadIdx.x == 0) total_ns += ptx::nanoseconds() - start;
    } else {
      wait(barriers, turn);
    }
  }

  u32 stages_ = 0;
  u32 head_ = 0;
};

}  // namespace mpk
