#pragma once

#include "tasks/attention/heads/params.h"
#include "tasks/attention/heads/rotate.cuh"
#include "tasks/common/elements.cuh"
#include "tasks/common/sequences.h"
#include "tasks/pipeline/math_only.cuh"

namespace mpk::heads {

template <Config C, Variant V>
struct Task : MathOnly<C> {
  static MPK_DEVICE void compute(Pipeline<C>& pipe, const Descriptor& task, Thread me) {
    const Tile tile = task.tile;
    pipe.await_inputs();
    for (int i = me.warp; i < tile.rows * tile.columns; i += kMathWarps) {
      compute_head(task, tile.row + i / tile.columns, tile.column + i % tile.columns, me.lane);
    }
  }

 private:
  static MPK_DEVICE void compute_head(const Descriptor& task, int row, int head, int lane) {
    const int size = task.scalars[kHeadSize];
    const char* input = task.operands[kInput].row(row) + i64{head} * size * size_of(V.input);
    char* output = task.operands[kOutput].row(row) + i64{head} * size * size_of(V.output);
    const float scale = norm_scale(input, size, __int_as_float(task.scalars[kEpsilon]), lane);
    const auto value = [&](int i) {
      float x = load_element<V.input>(input, i);
      if constexpr (V.gain != kAbsent) {
        const float gain = load_element<V.gain>(task.operands[kGain].row(0), i);
        x *= scale * (V.plus_one ? 1 + gain : gain);
      } else if constexpr (V.bare_norm) {
        x *= scale;
      }
      return x;
    };
    if constexpr (V.rope) {
      const auto [sequence, offset] =
          SequenceRow::of(row, V.ragged_rows, task.scalars[kSequenceRows], task.scalars[kSequences],
                          [&](int s) { return load_integer(task.operands[kRowStarts], s); });
      const auto position =
          static_cast<float>(i64{load_integer(task.operands[kPositions], sequence)} + offset);
      const char* table = task.operands[kFrequencies].row(0);
      const int turned = V.partial ? task.scalars[kRotarySize] : size;
      const float length = load_element<DType::f32>(table, turned / 2);
#pragma unroll 1
      for (int i = lane; i < turned / 2; i += 32) {
        float low = value(i);
        float high = value(i + turned / 2);
        Rotation::by(position * load_element<DType::f32>(table, i), length).apply(low, high);
        store_element<V.output>(output, i, low);
        store_element<V.output>(output, i + turned / 2, high);
      }
#pragma unroll 1
      for (int i = turned + lane; V.partial && i < size; i += 32)
        store_element<V.output>(output, i, value(i));
    } else {
#pragma unroll 1
      for (int i = lane; i < size; i += 32) store_element<V.output>(output, i, value(i));
    }
  }

  static MPK_DEVICE float norm_scale(const char* input, int size, float epsilon, int lane) {
    if constexpr (!V.norms()) return 1;
    float squares = 0;
    for (int i = lane; i < size; i += 32) {
      const float x = load_element<V.input>(input, i);
      squares = fmaf(x, x, squares);
    }
    return rsqrtf(__fdividef(sum_lanes<31>(squares), static_cast<float>(size)) + epsilon);
  }
};

}  // namespace mpk::heads
