#pragma once

#include "tasks/common/base.h"

namespace mpk::ptx {

/// A wall clock that wraps. An H100 advances it in steps of 32, and some GPUs in steps of 1,024.
MPK_DEVICE u32 nanoseconds() {
  u32 now = 0;
  asm volatile("mov.u32 %0, %%globaltimer_lo;" : "=r"(now)::"memory");
  return now;
}

MPK_DEVICE u32 millisecond_tick() { return nanoseconds() >> 20; }

/// Correct for about four seconds.
MPK_DEVICE int ticks_since(u32 tick) {
  return static_cast<int>((millisecond_tick() - tick) % 4096);
}

}  // namespace mpk::ptx
