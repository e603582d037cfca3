// The host's side of a linear task, for the task types that are built on it.
#pragma once

#include "tasks/gemm/linear/params.h"
#include "tasks/task_type.h"

namespace mpk::linear {

bool accepts(const Variant& v, const Tile& tile, std::span<const int> scalars);
Footprint footprint(const Variant& v);
std::vector<Access> accesses(const Variant& v, const Tile& tile, std::span<const int> scalars);
void run_on_host(const Variant& v, const Descriptor& task);

/// Whether a wide tile, which stops only at the width, stays within a matrix of this many lines.
inline bool covers_width(const Variant& v, int lines, std::span<const int> scalars) {
  return !v.wide || scalars[kWidth] <= lines / (v.gated ? 2 : 1);
}

/// The output columns of a tile: the first, and the one after the last.
inline std::pair<int, int> output_range(const Variant& v, const Tile& tile, int width) {
  const int per_column = v.gated ? 2 : 1;
  return {tile.column / per_column, lesser(width, (tile.column + tile.columns) / per_column)};
}

}  // namespace mpk::linear
