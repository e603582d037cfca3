// Typed access to rows of activations.
#pragma once

#include "tasks/common/lanes.cuh"
#include "tasks/ptx/floats.cuh"
#include "tasks/ptx/memory.cuh"

namespace mpk {

template <DType T>
MPK_DEVICE float load_element(const char* row, int column) {
  if constexpr (T == DType::f32) {
    return __uint_as_float(ptx::load32(row + i64{column} * 4));
  } else {
    return ptx::low_half<T>(ptx::load16(row + i64{column} * 2));
  }
}

template <DType T>
MPK_DEVICE void store_element(char* row, int column, float value) {
  if constexpr (T == DType::f32) {
    ptx::store32(row + i64{column} * 4, __float_as_uint(value));
  } else {
    ptx::store16(row + i64{column} * 2, ptx::make_pair<T>(value, 0));
  }
}

/// An integer tensor is a single column.
MPK_DEVICE int load_integer(const Operand& integers, int row) {
  return static_cast<int>(ptx::load32(integers.row(row)));
}

MPK_DEVICE float infinity() { return __uint_as_float(0x7f800000U); }

/// Eight neighbouring values of a row. `Unaligned` rows are not aligned to 16 bytes, and only the
/// first `count` of the values exist; the others read as zero.
struct Eight {
  float at[8];

  template <DType T>
  static MPK_DEVICE Eight unpack(const ptx::Bits128& bits) {
    Eight v;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      v.at[2 * i] = ptx::low_half<T>(bits.word[i]);
      v.at[2 * i + 1] = ptx::high_half<T>(bits.word[i]);
    }
    return v;
  }

  template <DType T>
  [[nodiscard]] MPK_DEVICE ptx::Bits128 pack() const {
    ptx::Bits128 bits;
#pragma unroll
    for (int i = 0; i < 4; ++i) bits.word[i] = ptx::make_pair<T>(at[2 * i], at[2 * i + 1]);
    return bits;
  }

  template <DType T, bool Unaligned>
  static MPK_DEVICE Eight load(const char* row, int column, int count) {
    Eight v{};
    const char* first = row + i64{column} * size_of(T);
    if constexpr (Unaligned) {
#pragma unroll
      for (int i = 0; i < 8; ++i) v.at[i] = i < count ? load_element<T>(first, i) : 0;
    } else if constexpr (T == DType::f32) {
      const ptx::Bits128 bits[] = {ptx::load128(first), ptx::load128(first + 16)};
#pragma unroll
      for (int i = 0; i < 8; ++i) v.at[i] = __uint_as_float(bits[i / 4].word[i % 4]);
    } else {
      v = unpack<T>(ptx::load128(first));
    }
    return v;
  }

  template <DType T, bool Unaligned>
  MPK_DEVICE void store(char* row, int column, int count) const {
    char* first = row + i64{column} * size_of(T);
    if constexpr (Unaligned) {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        if (i < count) store_element<T>(first, i, at[i]);
      }
    } else if constexpr (T == DType::f32) {
      ptx::Bits128 bits[2];
#pragma unroll
      for (int i = 0; i < 8; ++i) bits[i / 4].word[i % 4] = __float_as_uint(at[i]);
      ptx::store128(first, bits[0]);
      ptx::store128(first + 16, bits[1]);
    } else {
      ptx::store128(first, pack<T>());
    }
  }
};

/// The math threads share a tile's groups of eight. Calls `visit(row, column, count)` for this
/// thread's, where `count` is the number of columns from there to the tile's edge.
template <class Visit>
MPK_DEVICE void for_each_eight(const Tile tile, Thread me, Visit visit) {
  const int per_row = ceil_div(tile.columns, 8);
#pragma unroll 1
  for (int i = me.index(); i < tile.rows * per_row; i += kMathThreads) {
    const int offset = i % per_row * 8;
    visit(tile.row + i / per_row, tile.column + offset, tile.columns - offset);
  }
}

MPK_DEVICE float silu(float x) { return __fdividef(x, 1 + __expf(-x)); }

}  // namespace mpk
