// Sums and searches across the lanes of a warp.
#pragma once

#include "tasks/pipeline/pipeline.cuh"

namespace mpk {

/// Sums over the lanes whose indices differ only in the bits of `Mask`.
template <int Mask>
MPK_DEVICE float sum_lanes(float value) {
#pragma unroll
  for (int bit = 1; bit < 32; bit *= 2) {
    if ((Mask & bit) != 0) value += __shfl_xor_sync(kAllLanes, value, bit);
  }
  return value;
}

/// The sum over this lane and those before it.
MPK_DEVICE int sum_lanes_through(int value) {
#pragma unroll
  for (int step = 1; step < 32; step *= 2) {
    const int before = __shfl_up_sync(kAllLanes, value, step);
    if (lane_index() >= step) value += before;
  }
  return value;
}

template <int Mask>
MPK_DEVICE float max_lanes(float value) {
#pragma unroll
  for (int bit = 1; bit < 32; bit *= 2) {
    if ((Mask & bit) != 0) value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, bit));
  }
  return value;
}

/// Each lane has a run of items, and the runs are laid end to end.
struct LaneRuns {
  int end;    ///< Of this lane's run,
  int total;  ///< and of all.

  explicit MPK_DEVICE LaneRuns(int count)
      : end(sum_lanes_through(count)), total(__shfl_sync(kAllLanes, end, 31)) {}

  /// The lane whose run holds an item. All lanes ask for the same one.
  [[nodiscard]] MPK_DEVICE int owner(int item) const {
    return __popc(__ballot_sync(kAllLanes, end <= item));
  }
};

}  // namespace mpk
