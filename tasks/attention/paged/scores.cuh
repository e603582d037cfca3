// What the softmaxes of both worker shapes share. They keep their scores in powers of two.
#pragma once

#include "tasks/attention/paged/fp8.cuh"
#include "tasks/common/elements.cuh"

namespace mpk::attention {

constexpr float kLog2E = 1.44269504F;

/// From the product of a query and a key to its score.
template <Variant V>
MPK_DEVICE float score_scale() {
  if constexpr (V.scale_bits != 0) return kLog2E * __int_as_float(V.scale_bits);
  return kLog2E * rsqrtf(V.head_size);
}

/// The totals of a softmax that has seen only its query head's sink.
struct Sink {
  float largest, weight;

  template <Variant V>
  static MPK_DEVICE Sink of(const Descriptor& task, int query_head) {
    const float score = kLog2E * load_element<V.sinks>(task.operands[kSinks].row(0), query_head);
    const float largest = fmaxf(score, kNoScore);
    return {largest, ptx::exp2(score - largest)};
  }
};

}  // namespace mpk::attention
