#include "compiler/ops/sequences.h"

#include <algorithm>

#include "runtime/io/fail.h"

namespace mpk {

i64 expect_sequences(const Layer& layer, const Graph& graph, const Value& tensor) {
  const Value& positions = graph.values[layer["positions"]];
  const bool shares = positions.row_starts != kNoValue || rows_of(tensor) % rows_of(positions) == 0;
  if (positions.shape.size() != 1 || !shares) {
    fail(
        "positions {} is {}, but must be [sequences], and those must share the {} rows of {} "
        "equally, or have row starts",
        quote(positions.name), to_string(positions.shape), rows_of(tensor), quote(tensor.name));
  }
  return rows_of(positions);
}

void annotate_row_starts(const Layer& layer, Graph& graph, i64 rows, i64 longest) {
  const ValueId id = graph.values[layer["positions"]].row_starts;
  if (id == kNoValue) return;
  Value& starts = graph.values[id];
  starts.longest_run = starts.shared_rows == 0 ? longest : std::min(longest, starts.longest_run);
  starts.shared_rows = rows;
}

std::vector<RowPlace> place_rows(const Layer& layer, const Graph& graph, Operands& operands,
                                 const Value& tensor) {
  const Value& declared = graph.values[layer["positions"]];
  const Doubles& positions = operands.doubles(layer["positions"]);
  Doubles starts(positions.size());
  for (i64 s = 0; s < std::ssize(starts); ++s)
    starts[s] = static_cast<double>(s * sequence_rows(tensor, declared));
  if (declared.row_starts != kNoValue) starts = operands.doubles(declared.row_starts);
  std::vector<RowPlace> places;
  for (i64 row = 0, s = 0; row < rows_of(tensor); ++row) {
    while (s + 1 < std::ssize(starts) && static_cast<i64>(starts[s + 1]) <= row) ++s;
    const auto start = static_cast<i64>(positions[s]);
    places.push_back({s, start, start + row - static_cast<i64>(starts[s])});
  }
  return places;
}

}  // namespace mpk
