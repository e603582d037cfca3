// What the host passes to the persistent kernel. A stored cubin was built against this layout and
// that of Descriptor, so a change to either is a new plan format version.
#pragma once

#include "runtime/kernel/loop.h"
#include "tasks/common/descriptor.h"

namespace mpk {

/// Each counter has a cache line to itself.
struct alignas(128) Counter {
  u32 value;
};

/// The first thing that went wrong in a worker. One kind can cause those after it.
struct Fault {
  enum Kind {
    none,
    pipeline,  ///< A wait inside the SM missed its deadline.
    event,     ///< So did a task's wait for its event.
    step,      ///< So did the wait for all workers to finish a step of a loop.
    index,     ///< A task read an index that was out of range.
  };
  Kind kind;
  int task;
  int seen;  ///< The count at that time, or the index.
};

/// In nanoseconds, on a clock that wraps.
struct TaskTimes {
  u32 start;  ///< The math warps take up the task.
  u32 fired;  ///< Its worker sees its event, which may be before that.
  u32 end;
  u32 input_wait;   ///< For activations to be staged, with the wait for the event.
  u32 weight_wait;  ///< For weights to land, beyond that.
};

struct Launch {
  const Descriptor* tasks;  ///< Task i of worker w is at i * workers + w.
  const int* signals;
  /// Counters only grow: in a worker's nth run an event fires at n times its count. That needs
  /// no reset between launches, so a launch is one node of a CUDA graph.
  Counter* events;
  Counter* runs;     ///< One for each worker.
  Counter* aborted;  ///< Set once any worker's wait for another has missed its deadline.
  Fault* faults;     ///< One for each worker, in host memory.
  LiveItems live_items;
  int deadline_ms;
  Loop loop;
  const int* flag;  ///< The output that says whether the loop goes on,
  int flag_worker;  ///< and the worker that writes it.
  /// Two counters, zero at the launch, at which the workers meet after even and after odd steps.
  Counter* arrivals;
  TaskTimes* times;  ///< One for each task, in a kernel that traces.
};

/// The second kernel parameter: the caller's buffers. Entry 0 is null.
template <int Count>
struct Bindings {
  u64 address[Count];
};

}  // namespace mpk
