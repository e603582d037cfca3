// Where a tile's rows lie.
#pragma once

#include "tasks/gemm/linear/params.h"
#include "tasks/ptx/memory.cuh"

namespace mpk::linear {

/// A list is whole before its task is posted, so this needs no event. After a missed deadline it
/// may hold anything.
template <Variant V>
MPK_DEVICE u32 output_row(const Descriptor& task, u32 row) {
  if constexpr (V.gathers == 0) return task.tile.row + row;
  const u32 index = task.tile.row + lesser(row, task.tile.rows - 1);
  return lesser(ptx::load32(task.operands[kRows].row(0) + u64{4} * index), task.scalars[kLastRow]);
}

template <Variant V>
MPK_DEVICE u32 input_row(const Descriptor& task, u32 row) {
  return output_row<V>(task, row) / greater(V.gathers, 1);
}

}  // namespace mpk::linear
