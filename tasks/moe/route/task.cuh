#pragma once

#include "tasks/moe/route/top_k.cuh"
#include "tasks/pipeline/math_only.cuh"

namespace mpk::route {

template <Config C, Variant V>
struct Task : MathOnly<C> {
  static MPK_DEVICE void compute(Pipeline<C>& pipe, const Descriptor& task, Thread me) {
    constexpr Choice kChoice = V.choice;
    const int end = (task.tile.row + task.tile.rows) / kChoice.top_k;
    const bool has_choice = me.lane < kChoice.top_k;
    const float scale = V.scaled ? __int_as_float(task.scalars[kScale]) : 1;
    pipe.await_inputs();
#pragma unroll 1
    for (int token = task.tile.row / kChoice.top_k + me.warp; token < end; token += kMathWarps) {
      const char* row = task.operands[kLogits].row(token);
      const Logits<kChoice> logits(row, me.lane);
      const int id = logits.top_k();
      const float own = load_element<kChoice.logits>(row, id);
      const float most = __shfl_sync(kAllLanes, own, 0);
      const float share = has_choice ? __expf((own - most) * scale) : 0;
      const float all = logits.sum_of_exponentials(most, scale);
      // A NaN among the others spoils the weights either way.
      const float total = V.normalises ? sum_lanes<31>(share) + 0 * all : all;
      if (!has_choice) continue;
      ptx::store32(task.operands[kIds].row(token * kChoice.top_k + me.lane), id);
      float weight = __fdividef(share, total);
      if constexpr (V.expert_scales != kAbsent)
        weight *= load_element<V.expert_scales>(task.operands[kExpertScales].row(0), id);
      store_element<DType::f32>(task.operands[kWeights].row(token), me.lane, weight);
    }
  }
};

}  // namespace mpk::route
