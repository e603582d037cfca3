// output[i, j] = sum over heads h of head_weights[i, h] ReLU(query[i, h] . key[j]) for
// starts[i] <= j < ends[i], and -inf elsewhere. "pages" says where a sequence's keys lie, and
// "blocks" which of them a row's columns stand for.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/lower/builder.h"
#include "compiler/lower/cost.h"
#include "compiler/ops/op.h"
#include "runtime/device/threads.h"
#include "runtime/io/fail.h"
#include "tasks/attention/mqa/params.h"

namespace mpk::ops::in_mqa_logits {
namespace {

using namespace mqa;

struct Sizes {
  Sizes(const Layer& layer, std::span<const Value> values) {
    const Value& key = values[layer["key"]];
    heads = columns_of(values[layer["head_weights"]]);
    head_size = columns_of(key);
    sequence_rows = rows = rows_of(values[layer["head_weights"]]);
    tokens = rows_of(key);
    if (layer["pages"] != kNoValue) {
      const Shape& table = values[layer["pages"]].shape;
      page = key.shape[1];
      tokens = table.back() * page;
      sequence_rows = rows / table.front();
    }
    block = static_cast<i64>(layer.number("block_size"));
    columns = block == 0 ? tokens : values[layer["blocks"]].shape.back() * block;
  }

  i64 rows, columns, heads, head_size, sequence_rows;
  i64 tokens;  ///< That a sequence has room for.
  i64 page = 0, block;
};

void check_vectors(std::string_view field, const Value& value, const Graph& graph) {
  if (!has_codes(value.dtype)) {
    fail("{} {} is {}, but must be fp8_e4m3, fp8_e5m2 or fp4_e2m1", field, quote(value.name),
         to_string(value.dtype));
  }
  if (value.tensor_scale != kNoValue)
    fail("{} {} cannot have a tensor_scale", field, quote(value.name));
  if (value.scales == kNoValue) return;
  const Value& scales = graph.values[value.scales];
  Shape shape = value.shape;
  shape.back() = scales.dtype == DType::f32 ? 1 : shape.back() / kScaleGroup;
  if (scales.shape != shape || (scales.dtype != DType::f32 && scales.dtype != DType::ue8m0)) {
    fail(
        "the scales of {} {} are {}, but must be an f32 for each vector, or a ue8m0 for each {} of "
        "its values",
        field, quote(value.name), type_and_shape(scales), kScaleGroup);
  }
}

void check_layout(const Layer& layer, const Graph& graph) {
  const Value& key = graph.values[layer["key"]];
  if (layer["pages"] == kNoValue) {
    if (key.shape.size() == 2) return;
    fail("key {} is {}, but without \"pages\" it must be [tokens, head size]", quote(key.name),
         to_string(key.shape));
  }
  if (key.shape.size() != 3 || !has_page(key.shape[1])) {
    fail("key {} is {}, but must be [pages, 32, 64, 128 or 256 tokens, head size]", quote(key.name),
         to_string(key.shape));
  }
  expect_whole(key);
  const Value& pages = graph.values[layer["pages"]];
  const i64 rows = rows_of(graph.values[layer["head_weights"]]);
  if (pages.shape.size() != 2 || rows % pages.shape[0] != 0) {
    fail("pages {} is {}, but must be [sequences, pages], and those must share the {} rows equally",
         quote(pages.name), to_string(pages.shape), rows);
  }
  if (graph.values[layer["query"]].axis() != pages.axis()) expect_whole(pages);
  if (pages.shape[1] * key.shape[1] > kMaxSize) {
    fail("pages {} has room for more than the limit of {} tokens", quote(pages.name), kMaxSize);
  }
}

TensorInfo infer(const Layer& layer, const Graph& graph) {
  const Value& query = graph.values[layer["query"]];
  const Value& key = graph.values[layer["key"]];
  const std::string because = "query " + quote(query.name);
  Shape shape(query.shape.begin(), query.shape.end() - 1);
  if (shape.size() < 2 || !has_heads(shape.back()) || !has_head_size(columns_of(query))) {
    fail("{} is {}, but must be [rows, 16, 32 or 64 heads, 32, 64 or 128 values]", because,
         to_string(query.shape));
  }
  if (columns_of(key) != columns_of(query) || bits_of(key.dtype) != bits_of(query.dtype)) {
    fail("key {} is {}, but must have {} columns of {} bits to match {}", quote(key.name),
         type_and_shape(key), columns_of(query), bits_of(query.dtype), because);
  }
  check_vectors("query", query, graph);
  check_vectors("key", key, graph);
  expect_shape(layer, graph, "head_weights", shape, because);
  shape.pop_back();
  for (const char* field : {"starts", "ends"}) expect_shape(layer, graph, field, shape, because);
  check_layout(layer, graph);
  shape.emplace_back();
  if (layer["blocks"] != kNoValue) {
    shape.back() = graph.values[layer["blocks"]].shape.back();
    expect_shape(layer, graph, "blocks", shape, because);
    if (!has_block(static_cast<i64>(layer.number("block_size"))))
      fail(R"("blocks" needs a "block_size" of 8 or 16)");
  } else if (layer.number("block_size") != 0) {
    fail(R"("block_size" needs "blocks")");
  }
  shape.back() = Sizes(layer, graph.values).columns;
  return {{}, DType::f32, shape};
}

void annotate(const Layer& layer, Graph& graph) {
  const Sizes sizes(layer, graph.values);
  const auto limit = [&](std::string_view field, i64 bound) {
    if (layer[field] != kNoValue) graph.values[layer[field]].limit_to(bound);
  };
  limit("starts", sizes.tokens / 4 + 1);
  limit("ends", sizes.tokens + 1);
  limit("blocks", ceil_div(sizes.tokens, greater(sizes.block, 1)));
  limit("pages", graph.values[layer["key"]].shape.front());
  if (layer["pages"] != kNoValue) graph.values[layer["pages"]].distinct = true;
}

Doubles reference(const Layer& layer, const Graph& graph, mpk::Operands& operands) {
  const Sizes s(layer, graph.values);
  const Doubles none;
  const auto read = [&](std::string_view field) -> const Doubles& {
    return layer[field] == kNoValue ? none : operands.doubles(layer[field]);
  };
  const Doubles& queries = read("query");
  const Doubles& keys = read("key");
  const Doubles& weights = read("head_weights");
  const Doubles& starts = read("starts");
  const Doubles& ends = read("ends");
  const Doubles& pages = read("pages");
  const Doubles& blocks = read("blocks");
  const auto at = [](const Doubles& integers, i64 i) { return static_cast<i64>(integers[i]); };
  const auto logit = [&](i64 index) -> double {
    const i64 row = index / s.columns;
    i64 key =
        s.block == 0 ? index % s.columns : at(blocks, index / s.block) * s.block + index % s.block;
    if (key < 0 || key >= at(ends, row) || (!starts.empty() && key < at(starts, row)))
      return -INFINITY;
    if (key >= s.tokens) return NAN;
    if (s.page != 0)
      key = at(pages, (row / s.sequence_rows * s.tokens + key) / s.page) * s.page + key % s.page;
    if (key < 0 || key * s.head_size >= std::ssize(keys)) return NAN;
    double sum = 0;
    for (i64 head = row * s.heads; head < (row + 1) * s.heads; ++head) {
      const double* query = &queries[head * s.head_size];
      const double dot =
          std::inner_product(query, query + s.head_size, &keys[key * s.head_size], 0.0);
      sum += weights[head] * std::max(dot, 0.0);
    }
    return sum;
  };
  Doubles output(s.rows * s.columns);
  parallel_for(std::ssize(output), 1024, [&](i64 begin, i64 end) {
    for (i64 i = begin; i < end; ++i) output[i] = logit(i);
  });
  return output;
}

/// The cost of a row of the tile differs with its range, so a worker gets several tiles to even
/// that out.
void add_tasks(const Variant& v, const Sizes& s, TableBuilder& builder) {
  constexpr i64 kTasksPerWorker = 4;
  const i64 workers = builder.machine().workers;
  const i64 tile_rows = i64{kTileGroups} * v.group_rows;
  const i64 most =
      std::clamp<i64>(kTasksPerWorker * workers / ceil_div(s.rows, tile_rows), 1, workers);
  for (i64 row = 0; row < s.rows; row += tile_rows) {
    const i64 rows = lesser(tile_rows, s.rows - row);
    const i64 passes = ceil_div(rows, v.group_rows) * ceil_div(s.columns, kMathThreads);
    const auto shares = static_cast<int>(lesser(most, passes));
    const double bytes = static_cast<double>(rows * s.columns) * v.vector_bytes() / shares;
    for (int share = 0; share < shares; ++share) {
      builder.add_task({.row = static_cast<int>(row),
                        .rows = static_cast<int>(rows),
                        .depth = shares,
                        .slice = share},
                       cost::kHandOffNs + bytes / cost::kL2BytesPerNs);
    }
  }
}

struct LogitsWork final : Work {
  Layer layer;

  [[nodiscard]] std::vector<ValueId> reads() const override { return layer.operands(); }

  void tile(std::span<const Work* const> /*wave*/, TableBuilder& builder) const override {
    const Sizes s(layer, builder.values());
    const Value& query = builder.value(layer["query"]);
    const Value& key = builder.value(layer["key"]);
    const Stored query_scales = builder.stored(query.scales);
    const Stored key_scales = builder.stored(key.scales);
    Variant v{.query = query.dtype,
              .query_scales = query_scales.type,
              .key = key.dtype,
              .key_scales = key_scales.type,
              .weights = builder.value(layer["head_weights"]).dtype,
              .output = builder.value(result).dtype,
              .heads = static_cast<int>(s.heads),
              .head_size = static_cast<int>(s.head_size),
              .has_starts = layer["starts"] != kNoValue,
              .page_tokens = static_cast<int>(s.page),
              .block_tokens = static_cast<int>(s.block)};
    v.group_rows = static_cast<int>(lesser(s.sequence_rows, v.most_group_rows()));
    while (s.page != 0 && s.sequence_rows % v.group_rows != 0) --v.group_rows;
    const auto buffer = [&](std::string_view field) { return builder.stored(layer[field]).buffer; };
    builder.add_operation({.label = label,
                           .variant = TaskVariant(v),
                           .shape_of = result,
                           .operands = {{mqa::kQuery, buffer("query")},
                                        {mqa::kQueryScales, query_scales.buffer},
                                        {mqa::kKey, buffer("key")},
                                        {mqa::kKeyScales, key_scales.buffer},
                                        {mqa::kWeights, buffer("head_weights")},
                                        {mqa::kStarts, buffer("starts")},
                                        {mqa::kEnds, buffer("ends")},
                                        {mqa::kPages, buffer("pages")},
                                        {mqa::kBlocks, buffer("blocks")},
                                        {mqa::kOutput, builder.stored(result).buffer}},
                           .scalars = {{mqa::kColumns, s.columns},
                                       {mqa::kTokens, s.tokens},
                                       {mqa::kKeyRows, rows_of(key)},
                                       {mqa::kSequenceRows, s.sequence_rows}}});
    add_tasks(v, s, builder);
  }
};

void lower(const Layer& layer, Lowering& lowering) {
  LogitsWork work;
  work.layer = layer;
  lowering.emit(layer, work);
}

}  // namespace

Op mqa_logits() {
  return {"mqa_logits",
          {{"query", Field::activation, false, kFloatOrNarrow},
           {"key", Field::table, false, kFloatOrNarrow},
           {"head_weights", Field::activation},
           {"starts", Field::input, true, DType::i32},
           {"ends", Field::input, false, DType::i32},
           {"pages", Field::table, true, DType::i32},
           {"blocks", Field::activation, true, DType::i32},
           {"block_size", Field::size, true}},
          infer,
          reference,
          lower,
          annotate};
}

}  // namespace mpk::ops::in_mqa_logits
