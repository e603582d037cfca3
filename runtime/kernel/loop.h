// How one launch runs a table many times. Each run is a step. All workers finish a step before any
// starts the next, and the loop goes on while the graph's flag is set.
#pragma once

#include "tasks/common/base.h"

namespace mpk {

constexpr int kMaxSteps = 1024;
constexpr int kMaxMovingOutputs = 4;

/// What the host may set a loop's interrupt to. Only the host executor can abandon a step halfway,
/// and only there does one take long.
enum Interrupt : int { kGoOn, kEndAfterStep, kAbandon };

/// An output that moves on by some bytes with each step, so that every step's values are kept.
struct MovingOutput {
  u32 binding;  ///< 0 for none.
  u32 bytes;
};

/// What ends a loop besides the flag, and what it keeps.
struct Loop {
  int steps = 1;                              ///< The most.
  int slice_ms = 0;                           ///< No step but the first starts after this time,
  const volatile int* interrupted = nullptr;  ///< or once the host has set this.
  MovingOutput moving[kMaxMovingOutputs] = {};

  /// How far a binding has moved at a step.
  [[nodiscard]] MPK_HOST_DEVICE u64 offset(u32 binding, u32 step) const {
    u32 bytes = 0;
    for (const MovingOutput& output : moving) bytes += output.binding == binding ? output.bytes : 0;
    return u64{bytes} * step;
  }
};

}  // namespace mpk
