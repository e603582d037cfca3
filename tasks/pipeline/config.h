// The shape of a worker: its warps and its shared memory.
#pragma once

#include "tasks/common/descriptor.h"

namespace mpk {

constexpr int kMathWarps = 8;
constexpr int kMathThreads = 32 * kMathWarps;
/// With a sentinel and a loader they make sixteen warps, the most that have 128 registers each.
constexpr int kStagerWarps = 6;
/// Where they can, the other warps give some of those to the math.
constexpr int kMathRegisters = 144;
constexpr int kOtherRegisters = 112;
/// A wide worker has twelve warps of 168 registers. Where they can, the last four give most of
/// theirs to the math.
constexpr int kWideStagerWarps = 2;
constexpr int kWideMathRegisters = 224;
constexpr int kWideOtherRegisters = 56;

constexpr int kQueueSlots = 8;     ///< Tasks that the loader may be ahead of the math.
constexpr int kStageSlots = 16;    ///< Stages that the ring may hold.
constexpr int kStageAlign = 1024;  ///< One period of the 128-byte swizzle.
constexpr int kStageShares = 2;    ///< Stagers of a narrow worker that may fill one stage together.
constexpr int kLeastInFlight = 16 * 1024;
constexpr int kStagerSums = 8;  ///< Sums that the stager warps can add up together.

enum class TaskSet { ampere, hopper };

/// The mma.sync forms for narrow floats that a GPU has. `all` adds FP6, FP4 and block scales.
enum class NarrowMma { none, fp8, all };

/// Any two neighbouring stages fit at once, wherever the ring wraps, if this many of the largest
/// do.
constexpr int kStreamingStages = 3;
/// A warpgroup on WGMMA holds a stage until its next has landed, which may be two further on.
MPK_HOST_DEVICE constexpr int least_stages(TaskSet set) {
  return kStreamingStages + (set == TaskSet::hopper ? 1 : 0);
}

/// Constants that a kernel is built with.
struct Config {
  TaskSet task_set{};
  int bulk_copy = 0;  ///< Whether bulk copies, suspending waits, proxy fences and setmaxnreg exist.
  int ring_bytes = 0;
  int bytes_in_flight = 0;  ///< Cap on weight bytes requested but not yet landed.
  /// Ahead of an event, the cap is at most kLeastInFlight plus this many sixteenths of the free
  /// ring. 0 turns that off.
  int easing = 0;
  int scratch_bytes = 0;
  int note_floats = 0;  ///< Floats that a stager may attach to each stage.
  int bindings = 0;     ///< Caller's buffers, plus one.
  int loops = 0;        ///< Whether the kernel can repeat its table.
  int traces = 0;       ///< Whether it records a timeline.
  /// The most that its tasks use. With any, the cubin also holds a kernel that uses none.
  NarrowMma narrow_mma{};
  int wide = 0;             ///< The worker has few warps with many registers, for large tiles.
  int keeps_registers = 0;  ///< Its stagers give none to the math.
};
MPK_FIELDS(Config, task_set, bulk_copy, ring_bytes, bytes_in_flight, easing, scratch_bytes,
           note_floats, bindings, loops, traces, narrow_mma, wide, keeps_registers);

MPK_HOST_DEVICE constexpr bool shifts_registers(const Config& c) {
  return c.bulk_copy && !c.keeps_registers;
}

MPK_HOST_DEVICE constexpr int stager_warps(const Config& c) {
  return c.wide ? kWideStagerWarps : kStagerWarps;
}

MPK_HOST_DEVICE constexpr int worker_threads(const Config& c) {
  return 32 * (kMathWarps + stager_warps(c) + 2);
}

/// Barriers and task queue. Shared memory is: ring, scratch, notes, control.
struct Control {
  Descriptor queue[kQueueSlots];
  u64 posted[kQueueSlots];    ///< Loader to all: the descriptor is in the queue.
  u64 ready[kQueueSlots];     ///< Sentinel to stagers and math: the task's event has fired.
  u64 finished[kQueueSlots];  ///< Math to sentinel: the task has made all its stores.
  u64 retired[kQueueSlots];   ///< Stagers and sentinel to loader: the descriptor is no longer
                              ///< needed.
  u64 granted[kStageSlots];   ///< Loader to stager: the stage's bytes are free.
  u64 loaded[kStageSlots];    ///< Copy engine to math: the weights have landed.
  u64 staged[kStageSlots];    ///< Stager to math: the activations are in place.
  u64 emptied[kStageSlots];   ///< Math to loader: the stage has been read.
  float stager_sums[kStagerSums][kStagerWarps];
  u64 bad_index;  ///< 0, or a task's id plus one above an index that it found out of range.
  u32 input_wait_ns, weight_wait_ns;  ///< Of the current task, when tracing.
  int goes_on;                        ///< Sentinel to loader: the table runs again.
  int stalled;  ///< Sentinel to all: a wait on these barriers has missed its deadline.
};

MPK_HOST_DEVICE constexpr int notes_offset(const Config& c) {
  return c.ring_bytes + c.scratch_bytes;
}

MPK_HOST_DEVICE constexpr int control_offset(const Config& c) {
  return notes_offset(c) + kStageSlots * c.note_floats * 4;
}

MPK_HOST_DEVICE constexpr int shared_bytes(const Config& c) {
  return control_offset(c) + static_cast<int>(sizeof(Control));
}

}  // namespace mpk
