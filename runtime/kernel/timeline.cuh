// Records when each task waits and works. In a kernel that does not trace, all of it is empty.
#pragma once

#include "runtime/kernel/launch.h"
#include "tasks/pipeline/pipeline.cuh"

namespace mpk {

/// The first math thread's part. A task that is posted in several parts gets one record.
template <Config C>
class Timeline {
 public:
  explicit MPK_DEVICE Timeline(const Launch& launch) : times_(launch.times) {}

  MPK_DEVICE void start(const Descriptor& task) {
    if (!C.traces || threadIdx.x != 0 || !starts_ || task.variant < 0) return;
    times_[task.id].start = ptx::nanoseconds();
    Pipeline<C>::control().input_wait_ns = 0;
    Pipeline<C>::control().weight_wait_ns = 0;
  }

  MPK_DEVICE void end(const Pipeline<C>& pipe, const Descriptor& task) {
    if (!C.traces || task.variant < 0) return;
    pipe.await_inputs();  // A task with no live rows has not.
    Pipeline<C>::sync_math();
    if (threadIdx.x != 0) return;
    TaskTimes& times = times_[task.id];
    times.end = ptx::nanoseconds();
    times.input_wait = Pipeline<C>::control().input_wait_ns;
    times.weight_wait = Pipeline<C>::control().weight_wait_ns;
    starts_ = task.goes_on == 0;
  }

 private:
  TaskTimes* times_;
  bool starts_ = true;
};

}  // namespace mpk
