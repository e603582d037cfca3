// With many rows, each warp norms rows of its own, and reads each once.
#pragma once

#include "tasks/common/elements.cuh"
#include "tasks/gemm/linear/layout.h"
#include "tasks/rowwise/norm/params.h"

namespace mpk::norm {

template <Variant V>
MPK_DEVICE void norm_held_rows(const Descriptor& task, Thread me) {
  constexpr int kGainsAtOnce = V.held_chunks > 24 ? 4 : 8;
  const Tile tile = task.tile;
  const auto column = [&](int chunk) { return chunk * kChunkColumns + me.lane * 8; };
  const auto exists = [&](int chunk) {
    return chunk + 1 < V.held_chunks ||
           (chunk + 1 == V.held_chunks && column(chunk) < tile.columns);
  };
#pragma unroll 1
  for (int row = tile.row + tile.k + me.warp * tile.depth; row < tile.row + tile.rows;
       row += kMathWarps * tile.depth) {
    const char* input = task.operands[kInput].row(row);
    ptx::Bits128 held[V.held_chunks];
#pragma unroll
    for (int c = 0; c < V.held_chunks; ++c)
      held[c] = exists(c) ? ptx::load128(input + 2 * column(c)) : ptx::Bits128{};
    float squares[2] = {};
#pragma unroll
    for (int i = 0; i < 8 * V.held_chunks; ++i) {
      const float value = Eight::unpack<V.input>(held[i / 8]).at[i % 8];
      squares[i % 2] = fmaf(value, value, squares[i % 2]);
    }
    const float scale = rsqrtf(
        __fdividef(sum_lanes<31>(squares[0] + squares[1]), static_cast<float>(tile.columns)) +
        __int_as_float(task.scalars[kEpsilon]));
    const char* gain = task.operands[kGain].row(0);
    const Operand output = task.operands[kOutput];
#pragma unroll
    for (int first = 0; first < V.held_chunks; first += kGainsAtOnce) {
      ptx::Bits128 gains[kGainsAtOnce];
#pragma unroll
      for (int i = 0; i < kGainsAtOnce; ++i)
        gains[i] =
            exists(first + i) ? ptx::load128_cached(gain + 2 * column(first + i)) : ptx::Bits128{};
#pragma unroll
      for (int c = first; c < lesser(first + kGainsAtOnce, V.held_chunks); ++c) {
        // Otherwise the unpacked values would be kept from above, in twice the registers. The
        // assembler cannot know that the column is 0.
#pragma unroll
        for (u32& word : held[c].word) word ^= tile.column;
        Eight x = Eight::unpack<V.input>(held[c]);
        const Eight own = Eight::unpack<V.gain>(gains[c - first]);
#pragma unroll
        for (int i = 0; i < 8; ++i)
          x.at[i] = x.at[i] * scale * (V.plus_one ? 1 + own.at[i] : own.at[i]);
        if (exists(c))
          x.store<V.output, false>(
              linear::address_of(output, V.packed_output, V.output, row, column(c)), 0, 8);
      }
    }
  }
}

}  // namespace mpk::norm
