// output = softmax(query x key^T x scale + mask) x value, with no cache
#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/lower/full_attention.h"
#include "compiler/ops/mapped.h"
#include "runtime/io/fail.h"

namespace mpk::ops::in_attend {
namespace {

/// The shape with another last size.
Shape ending_in(Shape shape, i64 size) {
  shape.back() = size;
  return shape;
}

/// The result's shape, and a view of each operand over its rows.
FullAttention attention_of(const Layer& layer, const std::vector<Value>& values) {
  const Value& query = values[layer["query"]];
  const Value& key = values[layer["key"]];
  const Value& value = values[layer["value"]];
  const auto heads_of = [](const Value& tensor) {  // As [..., 1, 1].
    Shape shape = ending_in(tensor.shape, 1);
    shape.end()[-2] = 1;
    return shape;
  };
  std::optional<Shape> rows;
  if (std::min({query.shape.size(), key.shape.size(), value.shape.size()}) > 1 &&
      key.shape.back() == query.shape.back() && key.shape.end()[-2] == value.shape.end()[-2])
    rows = broadcast(ending_in(query.shape, 1), heads_of(key));
  if (rows) rows = broadcast(*rows, heads_of(value));
  if (!rows) {
    fail(
        "query, key and value are {}, {} and {}, but must be [..., queries, size], "
        "[..., keys, size] and [..., keys, value size]",
        to_string(query.shape), to_string(key.shape), to_string(value.shape));
  }
  if (greater(columns_of(query), columns_of(value)) > full::kMaxHeadSize)
    fail("its heads are past the limit of {} values", full::kMaxHeadSize);
  check_size({.shape = *rows});
  const Shape queries = ending_in(*rows, columns_of(query));
  FullAttention attention{.shape = ending_in(*rows, columns_of(value)),
                          .head_size = static_cast<int>(columns_of(query)),
                          .causal = layer.number("causal") != 0};
  attention.scale = layer.number("scale", 1 / std::sqrt(attention.head_size));
  attention.views = {
      stretched_view(layer["query"], values, queries),
      indexed_view(layer["key"], key.shape, key.shape.size() - 2, queries),
      indexed_view(layer["value"], value.shape, value.shape.size() - 2, attention.shape)};
  if (layer["mask"] == kNoValue) return attention;
  const Value& mask = values[layer["mask"]];
  const Shape scores = ending_in(*rows, attention.keys());
  if (broadcast(scores, mask.shape) != scores) {
    fail("mask {} is {}, but must broadcast to {}", quote(mask.name), to_string(mask.shape),
         to_string(scores));
  }
  View& view = attention.views.emplace_back(
      indexed_view(layer["mask"], mask.shape, mask.shape.size() - 1, *rows));
  view.indexed = {attention.keys(), columns_of(mask) > 1 ? 1 : 0};
  return attention;
}

TensorInfo infer(const Layer& layer, const Graph& graph) {
  const FullAttention attention = attention_of(layer, graph.values);
  for (size_t i = 0; i < attention.views.size(); ++i) {
    const View& view = attention.views[i];
    if (!walk_of(view, attention.columns(i), columns_of(graph.values[view.value])))
      fail("{} is too large: its strides must be below 2^31", quote(graph.values[view.value].name));
  }
  return {{}, graph.values[layer["query"]].dtype, attention.shape};
}

void annotate(const Layer& layer, Graph& graph) {
  const FullAttention attention = attention_of(layer, graph.values);
  for (size_t i = 0; i < attention.views.size(); ++i)
    take_axis(attention.views[i], attention.rows(), attention.columns(i), layer.output, graph);
}

/// The index of a view's element.
i64 index_in(const View& view, i64 element, i64 key = 0) {
  i64 index = view.offset + key * view.indexed.stride;
  for (const auto [size, stride] : view.digits) {
    index += element % size * stride;
    element /= size;
  }
  return index;
}

Doubles reference(const Layer& layer, const Graph& graph, Operands& operands) {
  const FullAttention attention = attention_of(layer, graph.values);
  const i64 width = attention.shape.back();
  Doubles output(attention.rows() * width);
  for (i64 row = 0; row < attention.rows(); ++row) {
    const auto values_of = [&](size_t operand, i64 key) {
      const View& view = attention.views[operand];
      return &operands.doubles(view.value)[index_in(view, row * attention.columns(operand), key)];
    };
    const i64 last = attention.causal ? row % attention.shape.end()[-2] : kMaxSize;
    Doubles scores(lesser(attention.keys(), last + 1));
    const double* query = values_of(0, 0);
    for (i64 key = 0; key < std::ssize(scores); ++key) {
      scores[key] = std::inner_product(query, query + attention.head_size, values_of(1, key), 0.0) *
                        attention.scale +
                    (layer["mask"] == kNoValue ? 0 : *values_of(3, key));
    }
    const double largest = std::ranges::max(scores);
    if (std::isinf(largest) && largest < 0) continue;
    for (double& score : scores) score = std::exp(score - largest);
    const double total = std::accumulate(scores.begin(), scores.end(), 0.0);
    for (i64 key = 0; key < std::ssize(scores); ++key) {
      const double* value = values_of(2, key);
      for (i64 c = 0; c < width; ++c) output[row * width + c] += scores[key] / total * value[c];
    }
  }
  return output;
}

void lower(const Layer& layer, Lowering& lowering) {
  emit_full_attention(layer, attention_of(layer, lowering.values()), lowering);
}

}  // namespace

Op attend() {
  return {.name = "attend",
          .fields = {{"query", Field::table},
                     {"key", Field::table},
                     {"value", Field::table},
                     {"mask", Field::table, true},
                     {"causal", Field::flag, true},
                     {"scale", Field::real, true}},
          .infer = infer,
          .reference = reference,
          .lower = lower,
          .annotate = annotate};
}

}  // namespace mpk::ops::in_attend
