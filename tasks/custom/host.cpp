#include <algorithm>

#include "tasks/custom/params.h"
#include "tasks/task_type.h"

namespace mpk::custom {
namespace {

bool is_valid(const Matrix& matrix) {
  return (is_float(matrix.type) || matrix.type == DType::i32) && matrix.rows > 0 &&
         matrix.columns > 0;
}

bool accepts(const Variant& v, const Tile& tile, std::span<const int> /*scalars*/) {
  return v.row_step > 0 && v.inputs >= 0 && v.inputs < v.tensors && v.tensors <= kMaxOperands &&
         v.numbers >= 0 && v.numbers <= kMaxScalars && tile.column + tile.columns <= v.parts &&
         std::all_of(v.tensor, v.tensor + v.tensors, is_valid);
}

Footprint footprint(const Variant& /*v*/) {
  return {.scratch_bytes = kSharedFloats * 4, .shape = WorkerShape::narrow};
}

/// The function chooses its elements, so every task declares all of each tensor.
std::vector<Access> accesses(const Variant& v, const Tile& /*tile*/,
                             std::span<const int> /*scalars*/) {
  std::vector<Access> all;
  for (int i = 0; i < v.tensors; ++i) {
    const auto [type, rows, columns] = v.tensor[i];
    const bool written = i >= v.inputs;
    const i64 width = type == DType::i32 ? 1 : columns;
    all.push_back({i, written, 0, i64{rows} * columns / width, 0, width * size_of(type),
                   size_of(type), written});
  }
  return all;
}

}  // namespace

// It has no host twin.
extern const TaskType kTaskType = task_type_of<Variant, accepts, footprint, accesses, nullptr>(
    "custom", "custom", "row or column");

}  // namespace mpk::custom
