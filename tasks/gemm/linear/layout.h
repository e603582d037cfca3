// How a 16-bit weight matrix lies in memory. format.h has the narrow ones.
//
// K is cut into blocks of 64. A block holds one 128-byte line for each row, so any range of rows
// is one contiguous copy, and the layout does not depend on tiles, batch or task set. Within a
// line the 16-byte chunks are in the 128-byte swizzle, which WGMMA expects and which frees
// ldmatrix of bank conflicts. Padding is zero.
#pragma once

#include "tasks/common/descriptor.h"
#include "tasks/gemm/linear/format.h"

namespace mpk::linear {

/// Where chunk `chunk` (0 to 7) of line `line` starts, from the first line.
MPK_HOST_DEVICE constexpr u32 chunk_offset(u32 line, u32 chunk) {
  return line * kLineBytes + (chunk ^ line % 8) * 16;
}

/// The same for any chunk of a row, in neighbouring blocks of `lines` lines each.
MPK_HOST_DEVICE constexpr u32 block_offset(u32 lines, u32 line, u32 chunk) {
  return chunk / 8 * lines * kLineBytes + chunk_offset(line, chunk % 8);
}

/// The address of any chunk of a packed matrix's row.
MPK_HOST_DEVICE inline char* packed_chunk(const Operand& matrix, int row, int chunk) {
  return matrix.row(chunk / 8) + chunk_offset(row, chunk % 8);
}

/// The address of a value in a matrix that may be packed.
MPK_HOST_DEVICE inline char* address_of(const Operand& matrix, bool packed, DType type, int row,
                                        i64 column) {
  if (packed) return packed_chunk(matrix, row, static_cast<int>(column / 8)) + column % 8 * 2;
  return matrix.row(row) + column * size_of(type);
}

/// Each run of a row's values may be followed by zeros, up to a longer run.
struct Padding {
  int run = 1, padded_run = 1;

  [[nodiscard]] MPK_HOST_DEVICE constexpr int padded(int count) const {
    return count / run * padded_run;
  }
  /// The value that lies at a place of the padded row, or -1 for a zero.
  [[nodiscard]] MPK_HOST_DEVICE constexpr int source(int place) const {
    if (run == padded_run) return place;
    return place % padded_run < run ? place / padded_run * run + place % padded_run : -1;
  }
};

/// Gate and up rows alternate in groups of eight, which puts both sides of one gate into one
/// thread's accumulators.
enum class Interleave { none, gate, up };

MPK_HOST_DEVICE constexpr int packed_row(int row, Interleave interleave) {
  if (interleave == Interleave::none) return row;
  const int side = interleave == Interleave::up ? kRowGroup : 0;
  return row / kRowGroup * 2 * kRowGroup + side + row % kRowGroup;
}

/// The output column that an interleaved row contributes to.
MPK_HOST_DEVICE constexpr int gated_column(int packed) {
  return packed / (2 * kRowGroup) * kRowGroup + packed % kRowGroup;
}

}  // namespace mpk::linear
