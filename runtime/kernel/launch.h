// What the host passes to the persistent kernel. A stored cubin was built against this layout and
// that of Descriptor, so a change to either is a new plan format version.
#pragma once

#include "tasks/common/descriptor.h"

namespace mpk {

/// Each counter has a cache line to itself.
struct alignas(128) Counter {
  u32 value;
};

/// The first wait that a worker gave up on.
struct Fault {
  enum Kind { none, event, pipeline };
  Kind kind;
  int task;
  int seen;  ///< The event's count at that time.
};

struct Launch {
  const Descriptor* tasks;  ///< Task i of worker w is at i * workers + w.
  const int* signals;
  /// Counters only grow: in a worker's nth launch an event fires at n times its count. That needs
  /// no reset between launches, so a launch is one node of a CUDA graph.
  Counter* events;
  Counter* launches;  ///< One for each worker.
  Counter* aborted;   ///< Set once any worker has missed a deadline.
  Fault* faults;      ///< One for each worker, in host memory.
  int live_items;
  int deadline_ms;
};

/// The second kernel parameter: the caller's buffers. Entry 0 is null.
template <int Count>
struct Bindings {
  u64 address[Count];
};

}  // namespace mpk
