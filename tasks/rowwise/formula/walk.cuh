// Loads and stores through a walk. Its sizes are constants, so its divisions are multiplications.
#pragma once

#include "tasks/common/elements.cuh"
#include "tasks/rowwise/formula/walk.h"

namespace mpk::formula {

template <Walk W>
struct Walker {
  static constexpr bool kUniform = W.column_digits == 0;
  static constexpr bool kAligned = W.is_aligned();

  static MPK_DEVICE Place place(u32 row, u32 column, u32 index) {
    Place at{};
    at.advance(1, W.offset, W.width);
    at.advance(index, W.indexed.stride, W.width);
    add_digits<0, W.column_digits>(at, column);
    add_digits<W.column_digits, W.column_digits + W.row_digits>(at, row);
    if constexpr (W.carries()) at = at.carried(W.width);
    return at;
  }

  static MPK_DEVICE float load(const Descriptor& task, u32 row, u32 column, u32 index) {
    const char* from = address<W.type>(task.operands[W.operand], row, column, index);
    if constexpr (W.type == DType::i32) {
      return static_cast<float>(static_cast<int>(ptx::load32(from)));
    } else {
      return load_element<W.type>(from, 0);
    }
  }

  /// Loads `Count` neighbouring columns. Eight start at a multiple of eight.
  template <int Count>
  static MPK_DEVICE void load_run(const Descriptor& task, u32 row, u32 column, u32 index,
                                  float* to) {
    if constexpr (Count == 8 && kAligned) {
      const Eight run = Eight::load<W.type, false>(
          address<W.type>(task.operands[W.operand], row, column, index), 0, 8);
#pragma unroll
      for (int i = 0; i < 8; ++i) to[i] = run.at[i];
    } else {
#pragma unroll
      for (int i = 0; i < Count; ++i)
        to[i] = kUniform && i > 0 ? to[0] : load(task, row, column + i, index);
    }
  }

  /// Stores as many, in a tensor of the walk's shape.
  template <int Count, DType Type>
  static MPK_DEVICE void store_run(const Operand& tensor, u32 row, u32 column, u32 index,
                                   const float* from) {
    if constexpr (Count == 8 && kAligned) {
      Eight run;
#pragma unroll
      for (int i = 0; i < 8; ++i) run.at[i] = from[i];
      run.store<Type, false>(address<Type>(tensor, row, column, index), 0, 8);
    } else {
#pragma unroll
      for (int i = 0; i < Count; ++i) {
        char* to = address<Type>(tensor, row, column + i, index);
        if constexpr (Type == DType::i32) {
          ptx::store32(to, __float2int_rz(from[i]));
        } else {
          store_element<Type>(to, 0, from[i]);
        }
      }
    }
  }

 private:
  template <DType Type>
  static MPK_DEVICE char* address(const Operand& tensor, u32 row, u32 column, u32 index) {
    const Place at = place(row, column, index);
    return tensor.row(at.row) + u64{at.column} * size_of(Type);
  }

  template <int First, int End>
  static MPK_DEVICE void add_digits(Place& at, u32 position) {
    if constexpr (First < End) {
      constexpr u32 kSize = W.digits[First].size;
      constexpr u32 kStride = W.digits[First].stride;
      at.advance(First + 1 == End ? position : position % kSize, kStride, W.width);
      add_digits<First + 1, End>(at, position / kSize);
    }
  }
};

}  // namespace mpk::formula
