// Sums and extremes of logits, over a warp or over all math threads.
#pragma once

#include "tasks/common/elements.cuh"
#include "tasks/sampling/choose/params.h"

namespace mpk::choose {

/// What a pass over some logits finds.
struct Tally {
  float weight = 0;
  float least = infinity();
  float most = -infinity();
  Best best{-infinity(), 0x7fffffff};

  MPK_DEVICE void add(const Tally& other) {
    weight += other.weight;
    least = fminf(least, other.least);
    most = fmaxf(most, other.most);
    best.offer(other.best);
  }

  /// Gives every lane of each group of `Lanes` the group's total.
  template <int Lanes>
  MPK_DEVICE void share() {
#pragma unroll
    for (int bit = 1; bit < Lanes; bit *= 2) {
      const auto swap = [&](auto value) { return __shfl_xor_sync(kAllLanes, value, bit); };
      add({swap(weight), swap(least), swap(most), {swap(best.score), swap(best.id)}});
    }
  }
};

/// Adds up the tallies of all math threads, in a fixed order. Calls alternate between two buffers
/// in the scratch, so that one barrier each is enough.
template <Config C>
class Totals {
 public:
  MPK_DEVICE Tally operator()(Tally tally, Thread me) {
    Tally* warps =
        reinterpret_cast<Tally*>(Pipeline<C>::scratch() + kMaxSegments) + turn_ * kMathWarps;
    turn_ ^= 1;
    tally.share<32>();
    if (me.lane == 0) warps[me.warp] = tally;
    Pipeline<C>::sync_math();
    tally = warps[me.lane % kMathWarps];
    tally.share<kMathWarps>();
    return tally;
  }

 private:
  int turn_ = 0;
};

}  // namespace mpk::choose
