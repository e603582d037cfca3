#include "compiler/ops/sequences.h"

#include <algorithm>

#include "runtime/io/fail.h"
#include "tasks/attention/paged/params.h"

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

void expect_pages(const Layer& layer, const Graph& graph, const Value& tensor, const Value& cache) {
  using attention::kPageTokens;
  const i64 sequences = expect_sequences(layer, graph, tensor);
  const Value& pages = graph.values[layer["pages"]];
  expect_shape(layer, graph, "pages", {sequences, pages.shape.back()}, "its positions");
  if (pages.shape.back() * kPageTokens > kMaxSize) {
    fail("pages {} has room for more than the limit of {} tokens", quote(pages.name), kMaxSize);
  }
  const bool ragged = graph.values[layer["positions"]].row_starts != kNoValue;
  const i64 pool = ragged ? cache.shape.front() : cache.shape.front() / sequences * sequences;
  if (std::min(pages.shape.back() * sequences, pool) * kPageTokens < rows_of(tensor)) {
    fail("its caches and page table have no room for {} sequences with {} new tokens in all",
         sequences, rows_of(tensor));
  }
}

void annotate_pages(const Layer& layer, Graph& graph, const Value& tensor, const Value& cache) {
  Value& pages = graph.values[layer["pages"]];
  Value& positions = graph.values[layer["positions"]];
  const i64 pool = cache.shape.front();
  const i64 sequences = pages.shape.front();
  // Random data gives each sequence an equal share of the pool.
  const i64 room = std::max(std::min(pages.shape.back(), pool / sequences) * attention::kPageTokens,
                            ceil_div(rows_of(tensor), sequences));
  const i64 longest = std::min<i64>(sequence_rows(tensor, positions), room);
  pages.limit_to(pool);
  pages.distinct = true;
  positions.limit_to(room - longest + 1);
  annotate_row_starts(layer, graph, rows_of(tensor), longest);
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
