// The scales that hold for all of a weight's row, which multiply the finished sums.
#pragma once

#include "tasks/common/elements.cuh"
#include "tasks/gemm/linear/widen.cuh"

namespace mpk::linear {

/// Its constructor starts the loads, so that they cost the end of the task nothing.
template <Variant V>
class LineScales {
 public:
  MPK_DEVICE LineScales(const Descriptor& task, Thread me) {
    if constexpr (V.scaled) common_ *= __int_as_float(task.scalars[kScale]);
#pragma unroll
    for (int i = 0; i < (V.line_scales > 0 ? 2 * V.mma_tiles() : 0); ++i) {
      const u32 own = first_weight_line<V>(me, i / 2) + i % 2 * 8 + me.lane / 4;
      const int line = lesser<int>(V.fold() > 1 ? own % V.weight_rows : own, task.tile.columns - 1);
#pragma unroll
      for (int s = 0; s < V.line_scales; ++s) {
        scales_[i][s] = load_element<DType::f32>(task.operands[kLineScales + s].row(0),
                                                 task.tile.column + line);
      }
    }
  }

  MPK_DEVICE void apply(Sums<V>& sums) const {
#pragma unroll
    for (int i = 0; i < V.mma_tiles() * V.mma_blocks() * 4; ++i) {
      const int tile = i / 4 / V.mma_blocks();
      float scale = common_;
#pragma unroll
      for (int s = 0; s < V.line_scales; ++s) scale *= scales_[2 * tile + i % 4 / 2][s];
      if constexpr (V.line_scales > 0 || V.scaled || V.scales_as_it_widens())
        sums[tile][i / 4 % V.mma_blocks()][i % 4] *= scale;
    }
  }

 private:
  float common_ = V.scales_as_it_widens() ? power_of_two(kWidenedHeadroom) : 1;
  float scales_[2 * V.mma_tiles()][greater(1, V.line_scales)] = {};
};

}  // namespace mpk::linear
