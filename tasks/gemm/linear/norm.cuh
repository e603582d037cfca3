// The parts of a fused RMS norm.
#pragma once

#include "tasks/common/elements.cuh"
#include "tasks/gemm/linear/params.h"

namespace mpk::linear {

/// From a row's sum of squares to 1 / RMS.
template <Variant V>
class NormScale {
 public:
  explicit MPK_DEVICE NormScale(const Descriptor& task) {
    if constexpr (V.norm) {
      share_ = __fdividef(1, static_cast<float>(task.scalars[kDepth]));
      epsilon_ = __int_as_float(task.scalars[kEpsilon]);
    }
  }

  MPK_DEVICE float operator()(float squares) const { return rsqrtf(squares * share_ + epsilon_); }

 private:
  float share_ = 0;
  float epsilon_ = 0;
};

/// Multiplies eight inputs by their gains, after adding up their squares.
template <Variant V>
MPK_DEVICE void apply_gain(ptx::Bits128& values, const ptx::Bits128& gains, float& squares) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float low = ptx::low_half<V.type>(values.word[i]);
    const float high = ptx::high_half<V.type>(values.word[i]);
    squares = fmaf(high, high, fmaf(low, low, squares));
    values.word[i] = V.plus_one
                         ? ptx::multiply_add_pairs(values.word[i], gains.word[i], values.word[i])
                         : ptx::multiply_pairs<V.type>(values.word[i], gains.word[i]);
  }
}

/// The stager warps read the tile's rows together, and lane r of each gets the scale of row r.
template <Config C, Variant V>
MPK_DEVICE float find_norm_scales(const Pipeline<C>& pipe, const Descriptor& task, Thread me) {
  static_assert(V.batch_tile <= kStagerSums);
  const NormScale<V> scale(task);
  const int depth = task.scalars[kDepth];
  float squares[V.batch_tile] = {};
  pipe.await_inputs();
#pragma unroll V.unaligned ? 1 : ceil_div(4, V.batch_tile)
  for (int column = (me.index() - kMathThreads) * 8; column < depth; column += kStagerWarps * 256) {
#pragma unroll
    for (int r = 0; r < V.batch_tile; ++r) {
      const char* row = task.operands[kInput].row(task.tile.row + lesser(r, task.tile.rows - 1));
      const Eight values = Eight::load<V.type, V.unaligned != 0>(row, column, depth - column);
#pragma unroll
      for (const float value : values.at) squares[r] = fmaf(value, value, squares[r]);
    }
  }
  auto& shared = Pipeline<C>::control().stager_sums;
  Pipeline<C>::sync_stagers();  // Every warp has read the sums of the task before.
#pragma unroll
  for (int r = 0; r < V.batch_tile; ++r) {
    const float sum = sum_lanes<31>(squares[r]);
    if (me.lane == 0) shared[r][me.warp - kMathWarps] = sum;
  }
  Pipeline<C>::sync_stagers();
  float total = 0;
#pragma unroll
  for (const float sum : shared[me.lane % V.batch_tile]) total += sum;
  return scale(total);
}

}  // namespace mpk::linear
