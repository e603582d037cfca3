// The decode loop: how one launch runs a table many times, feeding each row's token back.
#pragma once

#include "tasks/common/base.h"

namespace mpk {

/// Each counter has a cache line to itself.
struct alignas(128) Counter {
  u32 value;
};

constexpr int kMaxLoopRows = 64;
constexpr int kMaxStopTokens = 16;
/// In the outbox, until a token arrives. A row that has ended leaves it there.
constexpr int kNoToken = -2;

struct RowEnd {
  int last_position;
  int at_stop_token;
};

struct Loop {
  int steps;     ///< The most runs of the table. With 0 it runs once, and nothing is fed back.
  int slice_ms;  ///< No run starts after this time.
  // The graph's own tensors.
  volatile int* tokens;
  volatile int* positions;
  const volatile int* chosen;
  const RowEnd* ends;
  // Zero at the launch.
  Counter* arrivals;   ///< Every worker adds one after each run.
  Counter* decisions;  ///< The first worker then adds 2 to go on, or 1 to stop.
  // In host memory.
  volatile int* outbox;  ///< A token for each step and live row.
  const volatile int* interrupted;
  /// One output may move on by this many bytes with each step, so that all of its values are kept.
  u64 kept_bytes;
  u32 kept_binding;
  int stop_count;
  int stop_tokens[kMaxStopTokens];

  struct Fed {
    int token;
    bool goes_on;
  };

  /// Makes a row's chosen token its next input, or ends the row with a negative position.
  [[nodiscard]] MPK_HOST_DEVICE Fed feed(int row) const {
    const int position = positions[row];
    const int token = chosen[row];
    const RowEnd end = ends[row];
    if (position < 0) return {kNoToken, false};
    bool goes_on = token >= 0 && position < end.last_position;
    for (int i = 0; i < stop_count; ++i) goes_on &= !end.at_stop_token || token != stop_tokens[i];
    if (goes_on) tokens[row] = token;
    positions[row] = goes_on ? position + 1 : -1;
    return {token, goes_on};
  }
};

}  // namespace mpk
