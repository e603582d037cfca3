#pragma once

#include "tasks/common/elements.cuh"
#include "tasks/pipeline/math_only.cuh"
#include "tasks/rowwise/cast/params.h"

namespace mpk::cast {

template <Config C, Variant V>
struct Task : MathOnly<C> {
  static MPK_DEVICE void compute(Pipeline<C>& pipe, const Descriptor& task, Thread me) {
    const Tile tile = task.tile;
    pipe.await_inputs();
    if constexpr (V.finds == kWholeRow) {
#pragma unroll 1
      for (int row = tile.row; row < tile.row + tile.rows; ++row) cast_row(task, row, me);
    } else {
      // Neighbouring threads share a group of values, so whole warps take each turn.
      constexpr int kGroupLanes = greater(1, V.finds / 8);
      const int per_row = round_up(ceil_div(tile.columns, 8), kGroupLanes);
#pragma unroll 1
      for (int i = me.index(); i - me.lane < tile.rows * per_row; i += kMathThreads) {
        const int row = tile.row + i / per_row;
        const int column = tile.column + i % per_row * 8;
        const int count = i < tile.rows * per_row ? tile.column + tile.columns - column : 0;
        const Eight values = load_eight(task, row, column, count);
        const float most = max_lanes<kGroupLanes - 1>(largest(values));
        if (count > 0) store(task, row, column, count, values, most);
      }
    }
  }

 private:
  static MPK_DEVICE void cast_row(const Descriptor& task, int row, Thread me) {
    const int columns = task.tile.columns;
    float most = 0;
#pragma unroll 1
    for (int column = me.index() * 8; column < columns; column += kMathThreads * 8) {
      most = fmaxf(most, largest(load_eight(task, row, column, columns - column)));
    }
    // Rows alternate between two buffers, so that one barrier a row is enough.
    float* per_warp = Pipeline<C>::scratch() + row % 2 * kMathWarps;
    most = max_lanes<31>(most);
    if (me.lane == 0) per_warp[me.warp] = most;
    Pipeline<C>::sync_math();
    most = max_lanes<kMathWarps - 1>(per_warp[me.lane % kMathWarps]);
#pragma unroll 1
    for (int column = me.index() * 8; column < columns; column += kMathThreads * 8) {
      store(task, row, column, columns - column, load_eight(task, row, column, columns - column),
            most);
    }
  }

  static MPK_DEVICE float largest(const Eight& values) {
    float most = 0;
#pragma unroll
    for (const float value : values.at) most = fmaxf(most, magnitude_in_group(V.output, value));
    return most;
  }

  template <DType T>
  static MPK_DEVICE float load_one(const char* row, int column) {
    if constexpr (is_narrow(T)) {
      return from_narrow(T, get_code(T, row, column));
    } else {
      return load_element<T>(row, column);
    }
  }

  static MPK_DEVICE Eight load_eight(const Descriptor& task, int row, int column, int count) {
    const char* input = task.operands[kInput].row(row);
    Eight values{};
    if constexpr (is_narrow(V.input)) {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        if (i < count) values.at[i] = load_one<V.input>(input + bytes_of(V.input, column), i);
      }
    } else if (count > 0) {
      values = Eight::load<V.input, V.unaligned>(input, column, count);
    }
    return values;
  }

  static MPK_DEVICE float read_scale(const Descriptor& task, int operand, int row, int column) {
    return load_one<V.scales>(task.operands[operand].row(scale_row(task.scalars, row)),
                              column / task.scalars[kColumnsPerScale]);
  }

  /// Reads the scale of these values, or finds it from `most` and writes it.
  static MPK_DEVICE float scale_at(const Descriptor& task, int row, int column, float most) {
    if constexpr (V.scales == kAbsent) {
      return 1;
    } else if constexpr (V.finds == 0) {
      return read_scale(task, kScales, row, column);
    } else {
      const float scale = scale_or_nan(V.copies ? read_scale(task, kGivenScales, row, column)
                                                : scale_for(V.output, V.scales, most),
                                       most);
      const int index = V.finds == kWholeRow ? 0 : column / V.finds;
      if (column != index * V.finds) return scale;
      char* scales = task.operands[kScales].row(row);
      if constexpr (is_narrow(V.scales)) {
        scales[index] = static_cast<char>(to_narrow(V.scales, scale));
      } else {
        store_element<V.scales>(scales, index, scale);
      }
      return scale;
    }
  }

  static MPK_DEVICE void store(const Descriptor& task, int row, int column, int count, Eight values,
                               float most) {
    const float scale = scale_at(task, row, column, most);
    float whole = 1;
    if constexpr (V.tensor_scale) {
      whole = load_element<DType::f32>(task.operands[kTensorScale].row(0),
                                       row / task.scalars[kRowsPerTensorScale]);
    }
#pragma unroll
    for (float& value : values.at) {
      if constexpr (V.scales != kAbsent) value = is_narrow(V.input) ? value * scale : value / scale;
      if constexpr (V.tensor_scale) value *= whole;
      value = saturated(V.output, value);
    }
    char* output = task.operands[kOutput].row(row);
    if constexpr (is_narrow(V.output)) {
      constexpr int kBits = bits_of(V.output);
      u64 codes = 0;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        if (!V.unaligned || i < count) codes |= u64{to_narrow(V.output, values.at[i])} << i * kBits;
      }
      output += bytes_of(V.output, column);
#pragma unroll
      for (int i = 0; i < kBits; i += V.unaligned ? 1 : 2) {
        if (!V.unaligned) ptx::store16(output + i, static_cast<u32>(codes >> 8 * i));
        if (V.unaligned && 8 * i < count * kBits) output[i] = static_cast<char>(codes >> 8 * i);
      }
    } else {
      values.store<V.output, V.unaligned>(output, column, count);
    }
  }
};

}  // namespace mpk::cast
