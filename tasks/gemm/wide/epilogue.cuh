// From a wide tile's sums to memory. A thread's sums lie along the rows, so each 8 x 8 block is
// transposed in registers, after which a thread has two neighbouring columns of a row.
#pragma once

#include "tasks/common/elements.cuh"
#include "tasks/gemm/linear/gate.cuh"
#include "tasks/gemm/linear/rows.cuh"
#include "tasks/gemm/linear/widen.cuh"
#include "tasks/gemm/wide/layout.cuh"
#include "tasks/ptx/copy.cuh"

namespace mpk::wide {

template <Config C, linear::Variant V>
class Epilogue {
  static constexpr int kTiles = Split<C>::kTiles;
  static constexpr int kBlocks = Split<C>::blocks(V.batch_tile);
  static constexpr int kPairs = V.gated ? 1 : 2;  ///< Of a thread, in a block.
  static constexpr bool kKeepsFloats =
      V.residual != kAbsent || V.output == DType::f32 || V.exact_output || V.odd_width;
  /// Blocks whose loads are in flight together.
  static constexpr int kAtOnce = V.gathers || V.odd_width || !C.bulk_copy ? 4 : 8;

  /// This thread's column in an operand.
  struct Rows {
    char* first[kPairs];
    u32 pitch;
  };
  struct Pair {
    float first, second;
  };

 public:
  /// Starts the loads that the end of the tile will need.
  MPK_DEVICE Epilogue(const Descriptor& task, Thread me) : task_(task), me_(me) {
    const Tile tile = task.tile;
    float common = V.scales_as_it_widens() ? power_of_two(linear::kWidenedHeadroom) : 1;
    if constexpr (V.scaled) common *= __int_as_float(task.scalars[linear::kScale]);
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i) {
      const int line =
          tile.column +
          lesser(Split<C>::first_line(me, i / 2) + i % 2 * 8 + me.lane / 4, tile.columns - 1);
      const auto own = [&](int operand) {
        return load_element<DType::f32>(task.operands[operand].row(0), line);
      };
      scales_[i] = common;
#pragma unroll
      for (int s = 0; s < V.line_scales; ++s) scales_[i] *= own(linear::kLineScales + s);
      if constexpr (V.bias) biases_[i] = own(linear::kBias);
    }
    if constexpr (V.residual != kAbsent && !V.gathers) prefetch_residual();
  }

  MPK_DEVICE void run(const Sums<C, V>& sums) const {
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
#pragma unroll
      for (int first = 0; first < kBlocks; first += kAtOnce) {
        if (Split<C>::first_row(me_, first) < uniform(task_.tile.rows))
          finish(sums[tile], tile, first);
      }
    }
  }

 private:
  MPK_DEVICE void prefetch_residual() const {
    const Tile tile = task_.tile;
    if (me_.index() >= tile.rows) return;
    const int first = tile.column / (V.gated ? 2 : 1);
    const char* row = task_.operands[linear::kResidual].row(tile.row + me_.index());
#pragma unroll
    for (int column = 0; column < kWideLines / (V.gated ? 2 : 1);
         column += 128 / size_of(V.residual)) {
      if (first + column < task_.scalars[linear::kWidth])
        ptx::prefetch_l2(row + i64{first + column} * size_of(V.residual));
    }
  }

  /// Finishes the blocks from `first` on.
  MPK_DEVICE void finish(const float (&sums)[kBlocks][4], int tile, int first) const {
    const Tile bounds = task_.tile;
    const Thread me =
        Thread::current();  // Or what follows from it would be held through the loop over K.
    const int line = bounds.column + Split<C>::first_line(me, tile);
    const int column = V.gated ? line / 2 + me.lane % 4 * 2 : line + me.lane % 8 * 2;
    const int room = task_.scalars[linear::kWidth] - column;
    const int own_row = Split<C>::first_row(me, first) + (V.gated ? me.lane / 4 : me.lane / 8 * 2);
    const int rows_left = room > 0 ? bounds.rows - own_row : 0;
    const int count = kPairs * lesser(kAtOnce, kBlocks - first);
    const auto step = [](int i) { return i / kPairs * 8 * kTiles + i % kPairs; };
    u32 gathered[kAtOnce * kPairs];
#pragma unroll
    for (int i = 0; i < (V.gathers ? count : 0); ++i)
      gathered[i] = linear::output_row<V>(task_, own_row + step(i));
    // Rows count from this thread's first, unless they are gathered.
    const auto own = [&](int operand, bool packed, DType type) {
      const Operand matrix = task_.operands[operand];
      const int row = V.gathers ? 0 : bounds.row + own_row;
      Rows rows{{}, packed ? linear::kLineBytes : ptx::opaque(matrix.pitch)};
#pragma unroll
      for (int e = 0; e < kPairs; ++e)
        rows.first[e] = linear::address_of(matrix, packed, type, row + (V.gathers ? 0 : e), column);
      return rows;
    };
    const auto address = [&](const Rows& rows, int i) {
      return rows.first[i % kPairs] +
             u64{rows.pitch} * (V.gathers ? gathered[i] : static_cast<u32>(step(i) - i % kPairs));
    };
    Pair residuals[kAtOnce * kPairs] = {};
    const Rows residual = own(linear::kResidual, false, V.residual);
#pragma unroll
    for (int i = 0; i < (V.residual != kAbsent ? count : 0); ++i) {
      if (step(i) < rows_left) residuals[i] = load<V.residual>(address(residual, i), room);
    }
    const Rows output = own(linear::kOutput, V.packed_output, V.output);
    const Rows exact = own(linear::kExactOutput, false, DType::f32);
#pragma unroll
    for (int i = 0; i < count; ++i) {
      Pair pair = results(sums[first + i / kPairs], tile, i % kPairs);
      char* to = address(output, i);
      if constexpr (kKeepsFloats) {
        pair = transposed(pair);
        if (V.residual != kAbsent)
          pair = {pair.first + residuals[i].first, pair.second + residuals[i].second};
        if (step(i) < rows_left) store<V.output>(to, pair, room);
        if (V.exact_output && step(i) < rows_left) store<DType::f32>(address(exact, i), pair, room);
      } else {
        const u32 bits = ptx::transpose_matrix(ptx::make_pair<V.output>(pair.first, pair.second));
        if (step(i) < rows_left) ptx::store32(to, bits);
      }
    }
  }

  /// Both lines of a block's row e or, if it is gated, both rows of its one column.
  [[nodiscard]] MPK_DEVICE Pair results(const float (&sums)[4], int tile, int e) const {
    const auto side = [&](int h, int row) {
      const float sum = sums[2 * h + row] * scales_[2 * tile + h];
      return V.bias ? sum + biases_[2 * tile + h] : sum;
    };
    const auto gated = [&](int row) {
      return linear::apply_gate<V.gate>(side(0, row), side(1, row));
    };
    if constexpr (V.gated) return {gated(0), gated(1)};
    return {side(0, e), side(1, e)};
  }

  /// The instruction moves 16-bit values, so the halves of the floats go one after the other.
  static MPK_DEVICE Pair transposed(Pair pair) {
    const u32 a = __float_as_uint(pair.first);
    const u32 b = __float_as_uint(pair.second);
    const u32 low = ptx::transpose_matrix(__byte_perm(a, b, 0x5410));
    const u32 high = ptx::transpose_matrix(__byte_perm(a, b, 0x7632));
    return {__uint_as_float(__byte_perm(low, high, 0x5410)),
            __uint_as_float(__byte_perm(low, high, 0x7632))};
  }

  template <DType T>
  static MPK_DEVICE Pair load(const char* from, int room) {
    if constexpr (V.odd_width)
      return {load_element<T>(from, 0), room > 1 ? load_element<T>(from, 1) : 0};
    u32 words[2];
    ptx::load_bytes<2 * size_of(T)>(words, from);
    if constexpr (T == DType::f32) return {__uint_as_float(words[0]), __uint_as_float(words[1])};
    return {ptx::low_half<T>(words[0]), ptx::high_half<T>(words[0])};
  }

  template <DType T>
  static MPK_DEVICE void store(char* to, Pair pair, int room) {
    if constexpr (V.odd_width) {
      store_element<T>(to, 0, pair.first);
      if (room > 1) store_element<T>(to, 1, pair.second);
    } else if constexpr (T == DType::f32) {
      ptx::store64(to, __float_as_uint(pair.first), __float_as_uint(pair.second));
    } else {
      ptx::store32(to, ptx::make_pair<T>(pair.first, pair.second));
    }
  }

  const Descriptor& task_;
  Thread me_;
  float scales_[2 * kTiles];
  float biases_[2 * kTiles] = {};
};

}  // namespace mpk::wide
