// Each row gets the input's row one position earlier in its sequence. The rows are kept in a paged
// cache, for later runs.
#include <algorithm>

#include "compiler/lower/builder.h"
#include "compiler/lower/copy.h"
#include "compiler/ops/sequences.h"
#include "runtime/io/fail.h"
#include "tasks/rowwise/delay/params.h"

namespace mpk::ops::in_delay {
namespace {

using mpk::attention::kPageTokens;

TensorInfo infer(const Layer& layer, const Graph& graph) {
  const Value& input = graph.values[layer["input"]];
  const Value& cache = graph.values[layer["cache"]];
  expect_shape(layer, graph, "cache", {cache.shape.front(), kPageTokens, columns_of(input)},
               fmt::format("pages of {} rows of input {}", kPageTokens, quote(input.name)));
  if (cache.dtype != input.dtype)
    fail("cache {} must have the type of input {}", quote(cache.name), quote(input.name));
  expect_pages(layer, graph, input, cache);
  return {{}, input.dtype, input.shape};
}

void annotate(const Layer& layer, Graph& graph) {
  annotate_pages(layer, graph, graph.values[layer["input"]], graph.values[layer["cache"]]);
}

Doubles reference(const Layer& layer, const Graph& graph, Operands& operands) {
  const Value& shape = graph.values[layer["input"]];
  const Doubles& input = operands.doubles(layer["input"]);
  const Doubles& pages = operands.doubles(layer["pages"]);
  const i64 table = graph.values[layer["pages"]].shape.back();
  const i64 width = columns_of(shape);
  Doubles cache = operands.doubles(layer["cache"]);
  Doubles output = input;
  for (i64 at = 0; const RowPlace& place : place_rows(layer, graph, operands, shape)) {
    const auto in_cache = [&](i64 token) {
      const auto page = static_cast<i64>(pages[place.sequence * table + token / kPageTokens]);
      return &cache[(page * kPageTokens + token % kPageTokens) * width];
    };
    if (place.start >= 0) {
      std::copy_n(&input[at], width, in_cache(place.position));
      std::copy_n(in_cache(std::max<i64>(place.position - 1, 0)), width, &output[at]);
    }
    at += width;
  }
  operands.give(layer.updates.at("cache"), std::move(cache));
  return output;
}

struct DelayWork final : Work {
  Layer layer;

  [[nodiscard]] std::vector<ValueId> reads() const override { return layer.operands(); }

  void tile(std::span<const Work* const> /*wave*/, TableBuilder& builder) const override {
    using namespace mpk::delay;
    const auto buffer = [&](ValueId id) { return builder.stored(id).buffer; };
    const Value& shape = builder.value(result);
    const Value& positions = builder.value(layer["positions"]);
    const Variant variant{.piece_bytes = piece_bytes_of(shape),
                          .ragged_rows = positions.row_starts != kNoValue};
    builder.add_operation({.label = label,
                           .variant = TaskVariant(variant),
                           .shape_of = result,
                           .operands = {{kInput, buffer(layer["input"])},
                                        {kPositions, buffer(layer["positions"])},
                                        {kRowStarts, buffer(positions.row_starts)},
                                        {kPages, buffer(layer["pages"])},
                                        {kCache, buffer(layer["cache"])},
                                        {kOutput, buffer(result)}},
                           .scalars = {{kSequenceRows, sequence_rows(shape, positions)},
                                       {kSequences, rows_of(positions)},
                                       {kTablePages, builder.value(layer["pages"]).shape.back()},
                                       {kPoolPages, builder.value(layer["cache"]).shape.front()}}});
    builder.add_small_tasks(rows_of(shape), row_bytes(shape) / variant.piece_bytes, kMathThreads);
  }
};

void lower(const Layer& layer, Lowering& lowering) {
  if (lowering.value(layer.output).dtype != lowering.value(layer["input"]).dtype)
    fail("{}: its output has the type of its input", layer.label);
  DelayWork work;
  work.layer = layer;
  lowering.emit(layer, work);
}

}  // namespace

Op delay() {
  return {"delay",
          {{"input", Field::activation},
           {"cache", Field::state},
           {"positions", Field::table, false, DType::i32},
           {"pages", Field::table, false, DType::i32}},
          infer,
          reference,
          lower,
          annotate};
}

}  // namespace mpk::ops::in_delay
