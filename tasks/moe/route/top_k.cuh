#pragma once

#include "tasks/common/elements.cuh"
#include "tasks/moe/route/params.h"
#include "tasks/pipeline/mailbox.cuh"

namespace mpk::route {

/// One token's logits, spread over a warp.
template <Choice Ch, bool Polls = false>
class Logits {
  static constexpr int kOwn = ceil_div(Ch.experts, 32);

 public:
  Logits() = default;
  MPK_DEVICE Logits(const char* row, int lane) : lane_(lane) {
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      const int index = 32 * i + lane;
      own_[i] = !exists(i) ? -infinity()
                : Polls    ? poll_element<Ch.logits>(row + index * size_of(Ch.logits))
                           : load_element<Ch.logits>(row, index);
    }
  }

  /// Among this lane's.
  [[nodiscard]] MPK_DEVICE bool has_nan() const {
    bool any = false;
#pragma unroll
    for (const float logit : own_) any |= isnan(logit);
    return any;
  }

  /// Lane j gets the index of the jth largest.
  [[nodiscard]] MPK_DEVICE int top_k() const {
    u32 keys[kOwn];
#pragma unroll
    for (int i = 0; i < kOwn; ++i) keys[i] = exists(i) ? key_of(own_[i]) : 0;
    int chosen = 0;
#pragma unroll 1
    for (int j = 0; j < Ch.top_k; ++j) {
      u32 best = 0;
      int index = 0;
#pragma unroll
      for (int i = 0; i < kOwn; ++i) {
        if (keys[i] > best) index = 32 * i + lane_;
        best = greater(best, keys[i]);
      }
      index = __reduce_min_sync(kAllLanes,
                                best == __reduce_max_sync(kAllLanes, best) ? index : kMaxExperts);
#pragma unroll
      for (int i = 0; i < kOwn; ++i) keys[i] = 32 * i + lane_ == index ? 0 : keys[i];
      if (lane_ == j) chosen = index;
    }
    return chosen;
  }

  [[nodiscard]] MPK_DEVICE float sum_of_exponentials(float shift, float scale) const {
    float sum = 0;
#pragma unroll
    for (const float logit : own_) sum += __expf((logit - shift) * scale);
    return sum_lanes<31>(sum);
  }

 private:
  [[nodiscard]] MPK_DEVICE bool exists(int i) const { return 32 * i + lane_ < Ch.experts; }

  int lane_ = 0;
  float own_[kOwn] = {};
};

}  // namespace mpk::route
