// For the ops whose rows belong to sequences, as their field "positions" says.
#pragma once

#include "compiler/ops/op.h"

namespace mpk {

/// Throws unless the layer's positions share out the rows of `tensor`. Returns their number.
i64 expect_sequences(const Layer& layer, const Graph& graph, const Value& tensor);

/// Notes that random row starts must share out `rows`, with at most `longest` for a sequence.
void annotate_row_starts(const Layer& layer, Graph& graph, i64 rows, i64 longest);

/// The same, and the layer's "pages" and this cache must have room for those rows.
void expect_pages(const Layer& layer, const Graph& graph, const Value& tensor, const Value& cache);
/// Notes which random positions, row starts and pages fit the cache.
void annotate_pages(const Layer& layer, Graph& graph, const Value& tensor, const Value& cache);

struct RowPlace {
  i64 sequence;
  i64 start;     ///< The position of the sequence's first row.
  i64 position;  ///< The row's own.
};

/// The place of each row of `tensor`, for a reference.
std::vector<RowPlace> place_rows(const Layer& layer, const Graph& graph, Operands& operands,
                                 const Value& tensor);

}  // namespace mpk
