// Causal grouped-query attention. A sequence's rows are its next tokens, from its position on.
// Their keys and values go into its pages of the caches, and each row attends to the tokens up to
// its own or, if it is not causal, up to its sequence's last row. Without keys and values it only
// reads the caches, which an earlier layer has then extended.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/lower/attention.h"
#include "compiler/lower/convert.h"
#include "compiler/ops/sequences.h"
#include "runtime/device/threads.h"
#include "runtime/io/fail.h"
#include "tasks/attention/paged/params.h"
#include "tasks/formats/numbers.h"
#include "tasks/task_type.h"

namespace mpk::ops::in_attention {
namespace {

using mpk::attention::kNoWindow;
using mpk::attention::kPageTokens;

/// An FP8 cache is one state, in which each code of a key is followed by that of the value.
bool has_fp8_cache(const Layer& layer) { return layer["kv_cache"] != kNoValue; }

/// The cache that holds the keys.
ValueId key_cache_of(const Layer& layer) {
  return layer[has_fp8_cache(layer) ? "kv_cache" : "key_cache"];
}

i64 key_columns(const Layer& layer, const Graph& graph) {
  if (layer["key"] != kNoValue) return columns_of(graph.values[layer["key"]]);
  return ceil_div(columns_of(graph.values[key_cache_of(layer)]), has_fp8_cache(layer) ? 2 : 1);
}

/// What the queries, keys and values are rounded to.
DType working_type(const Layer& layer, const std::vector<Value>& values) {
  const DType type = values[layer[has_fp8_cache(layer) ? "query" : "key_cache"]].dtype;
  return is_half(type) ? type : DType::bf16;
}

void check_fields(const Layer& layer) {
  if ((layer["key"] == kNoValue) != (layer["value"] == kNoValue))
    fail(R"(it takes both "key" and "value", or neither)");
  for (const char* field : {"key_cache", "value_cache"}) {
    if ((layer[field] != kNoValue) == has_fp8_cache(layer))
      fail(R"(it takes both "key_cache" and "value_cache", or else "kv_cache")");
  }
  for (const char* field : {"key_scale", "value_scale"}) {
    if (layer.numbers.contains(field) && !has_fp8_cache(layer))
      fail(R"(it takes a {} only with a "kv_cache")", quote(field));
  }
}

void check_caches(const Layer& layer, const Graph& graph) {
  const Value& cache = graph.values[key_cache_of(layer)];
  const i64 columns = key_columns(layer, graph);
  const std::string pages =
      fmt::format("pages of {} tokens with keys of {} columns", kPageTokens, columns);
  expect_shape(layer, graph, "kv_cache", {cache.shape.front(), kPageTokens, 2 * columns}, pages);
  for (const char* field : {"key_cache", "value_cache"})
    expect_shape(layer, graph, field, {cache.shape.front(), kPageTokens, columns}, pages);
  if (has_fp8_cache(layer)) {
    if (cache.scales != kNoValue || cache.tensor_scale != kNoValue)
      fail(R"(the scales of its kv_cache must be its own "key_scale" and "value_scale")");
  } else if (graph.values[layer["value_cache"]].dtype != cache.dtype || !is_half(cache.dtype)) {
    fail("its caches must both be bf16, or both f16");
  }
}

TensorInfo infer(const Layer& layer, const Graph& graph) {
  const Value& query = graph.values[layer["query"]];
  check_fields(layer);
  const i64 columns = key_columns(layer, graph);
  const auto size = static_cast<i64>(layer.number("head_size"));
  if (!mpk::attention::has_head_size(size))
    fail("head_size is {}, but must be a multiple of 4 up to 256, or 512", size);
  if (columns % size != 0 || columns_of(query) % columns != 0) {
    fail(
        "query {} has {} columns and the keys have {}, but they must be whole heads of {}, with a "
        "whole number of query heads for each key head",
        quote(query.name), columns_of(query), columns, size);
  }
  Shape shape = query.shape;
  shape.back() = columns;
  for (const char* field : {"key", "value"})
    expect_shape(layer, graph, field, shape, "query " + quote(query.name));
  expect_shape(layer, graph, "sinks", {columns_of(query) / size},
               "the heads of query " + quote(query.name));
  check_caches(layer, graph);
  expect_pages(layer, graph, query, graph.values[key_cache_of(layer)]);
  if (sequence_rows(query, graph.values[layer["positions"]]) * (columns_of(query) / columns) >
      kMaxSize) {
    fail("a sequence has more than the limit of {} queries for each key head", kMaxSize);
  }
  return {{}, query.dtype, query.shape};
}

void annotate(const Layer& layer, Graph& graph) {
  annotate_pages(layer, graph, graph.values[layer["query"]], graph.values[key_cache_of(layer)]);
}

/// The keys or the values that one layer can see.
class Tokens {
 public:
  /// `field` is "key" or "value".
  Tokens(const Layer& layer, const Graph& graph, Operands& operands, const std::string& field)
      : cache_(layer[has_fp8_cache(layer) ? "kv_cache" : field + "_cache"]),
        info_(graph.values[cache_]),
        width_(key_columns(layer, graph)),
        step_(columns_of(info_) / width_),
        first_(field == "key" ? 0 : step_ - 1),
        scale_(static_cast<float>(layer.number(field + "_scale", 1))) {
    if (info_.is_settled()) {
      stored_ = operands.stored(cache_);
    } else {
      updated_ = &operands.doubles(cache_);
    }
    if (layer[field] != kNoValue) fresh_ = operands.doubles(layer[field]);
    if (!has_fp8_cache(layer)) return;
    const DType type = working_type(layer, graph.values);
    for (double& value : fresh_) {
      const float wide = rounded(type, static_cast<float>(value));
      if (field == "key" || std::isfinite(wide))
        value = from_narrow(info_.dtype, to_narrow(info_.dtype, wide * (1 / scale_)));
    }
  }

  [[nodiscard]] double in_row(i64 row, i64 column) const {
    return fresh_[row * width_ + column] * scale_;
  }
  [[nodiscard]] double in_slot(i64 slot, i64 column) const {
    return held(index_of(slot, column)) * scale_;
  }

  [[nodiscard]] Doubles contents() const {
    Doubles cache(info_.elements());
    for (i64 i = 0; i < std::ssize(cache); ++i) cache[i] = held(i);
    return cache;
  }

  /// Puts each row in its slot. A negative slot leaves the row out.
  void append(const std::vector<i64>& slots, Doubles& cache) const {
    for (i64 i = 0; i < std::ssize(fresh_); ++i) {
      if (slots[i / width_] >= 0) cache[index_of(slots[i / width_], i % width_)] = fresh_[i];
    }
  }

 private:
  [[nodiscard]] i64 index_of(i64 slot, i64 column) const {
    return (slot * width_ + column) * step_ + first_;
  }
  [[nodiscard]] double held(i64 index) const {
    return updated_ != nullptr ? (*updated_)[index]
                               : get_element(info_.dtype, stored_.data.get(), index);
  }

  ValueId cache_;
  const Value& info_;
  i64 width_, step_, first_;
  float scale_;
  Doubles fresh_;  ///< As the cache will hold them.
  HostTensor stored_;
  /// In its place, once an earlier layer has written the cache.
  const Doubles* updated_ = nullptr;
};

Doubles reference(const Layer& layer, const Graph& graph, Operands& operands) {
  const Value& shape = graph.values[layer["query"]];
  const Doubles& queries = operands.doubles(layer["query"]);
  const std::vector<RowPlace> places = place_rows(layer, graph, operands, shape);
  const Doubles& pages = operands.doubles(layer["pages"]);
  const Tokens keys(layer, graph, operands, "key");
  const Tokens values(layer, graph, operands, "value");
  const auto size = static_cast<i64>(layer.number("head_size"));
  const auto window = static_cast<i64>(layer.number("window", kNoWindow));
  const i64 heads = columns_of(shape) / size;
  const i64 group = columns_of(shape) / key_columns(layer, graph);
  const bool has_keys = layer["key"] != kNoValue;
  const i64 table = graph.values[layer["pages"]].shape.back();
  const double scale = layer.number("scale", 1 / std::sqrt(size));
  const Doubles sinks =
      layer["sinks"] == kNoValue ? Doubles(heads, -INFINITY) : operands.doubles(layer["sinks"]);
  const auto slot = [&](i64 row, i64 token) {
    const auto page = static_cast<i64>(pages[places[row].sequence * table + token / kPageTokens]);
    return page * kPageTokens + token % kPageTokens;
  };
  Doubles output(queries.size());
  const auto attend = [&](i64 index) {
    const i64 row = index / heads;
    const i64 start = places[row].start;
    if (start < 0) return;
    const i64 own = places[row].position;
    const auto at = [&](const Tokens& tokens, i64 token, i64 d) {
      const i64 column = index % heads / group * size + d;
      if (has_keys && token >= start) return tokens.in_row(row - (own - token), column);
      return tokens.in_slot(slot(row, token), column);
    };
    i64 newest = own;
    for (i64 next = row + 1; layer.number("causal", 1) == 0 && next < std::ssize(places) &&
                             places[next].sequence == places[row].sequence && next - row < window;
         ++next)
      ++newest;
    const i64 oldest = std::max(own + 1 - window, static_cast<i64>(layer.number("skip_first")));
    if (newest < oldest) return;
    Doubles scores(newest + 1 - oldest);  // The newest first.
    for (i64 age = 0; age < std::ssize(scores); ++age) {
      for (i64 d = 0; d < size; ++d)
        scores[age] += queries[index * size + d] * at(keys, newest - age, d);
    }
    // A value that is not finite makes the whole head NaN.
    for (i64 age = 0; age < std::ssize(scores); ++age) {
      for (i64 d = 0; d < size; ++d) scores[age] += 0 * at(values, newest - age, d);
    }
    const double largest = std::ranges::max(scores) * scale;
    for (double& score : scores) score = std::exp(score * scale - largest);
    const double total =
        std::accumulate(scores.begin(), scores.end(), std::exp(sinks[index % heads] - largest));
    for (i64 age = 0; age < std::ssize(scores); ++age) {
      for (i64 d = 0; d < size; ++d)
        output[index * size + d] += scores[age] / total * at(values, newest - age, d);
    }
  };
  parallel_for(rows_of(shape) * heads, heads, [&](i64 begin, i64 end) {
    for (i64 index = begin; index < end; ++index) attend(index);
  });
  for (const auto& [field, cache] : layer.updates) {
    if (!graph.values[cache].is_read) continue;
    std::vector<i64> slots(places.size());
    for (i64 row = 0; row < std::ssize(slots); ++row)
      slots[row] = places[row].start < 0 ? -1 : slot(row, places[row].position);
    Doubles contents = (field == "value_cache" ? values : keys).contents();
    if (field != "value_cache") keys.append(slots, contents);
    if (field != "key_cache") values.append(slots, contents);
    operands.give(cache, std::move(contents));
  }
  return output;
}

void lower(const Layer& layer, Lowering& lowering) {
  AttentionWork work;
  work.key_cache = key_cache_of(layer);
  work.value_cache = layer["value_cache"];
  work.key_scale = static_cast<float>(layer.number("key_scale", 1));
  work.value_scale = static_cast<float>(layer.number("value_scale", 1));
  work.positions = layer["positions"];
  work.pages = layer["pages"];
  work.window = static_cast<int>(layer.number("window", kNoWindow));
  work.causal = layer.number("causal", 1) != 0;
  work.skips_first = layer.number("skip_first") != 0;
  work.sinks = layer["sinks"];
  work.scale = static_cast<float>(layer.number("scale"));
  const auto size = static_cast<int>(layer.number("head_size"));
  const DType type = working_type(layer, lowering.values());
  const auto has_type = [&](ValueId id) { return lowering.value(id).dtype == type; };
  const auto typed = [&](std::string_view field) {
    if (layer[field] == kNoValue || has_type(layer[field])) return layer[field];
    return convert(lowering, layer[field], type, fmt::format("the {} of {}", field, layer.label));
  };
  const auto heads_of = [&](std::string_view field) -> const HeadsWork* {
    if (layer[field] == kNoValue) return nullptr;
    const auto* heads = lowering.producer<HeadsWork>(layer[field]);
    return heads != nullptr && heads->head_size == size && has_type(heads->input) ? heads : nullptr;
  };
  const auto fits = [&](const HeadsWork* heads) {
    if (heads == nullptr) return false;
    const bool has_gain = heads->gain != kNoValue && has_type(heads->gain);
    return (!heads->norms || (has_gain && work.sinks == kNoValue)) &&
           (!heads->rotates() || heads->rotation.positions == work.positions) &&
           mpk::attention::Variant{.head_size = size}.can_turn(heads->turned_values());
  };
  const HeadsWork* query = heads_of("query");
  const HeadsWork* key = heads_of("key");
  if (fits(query) && layer["key"] == kNoValue) {
    work.query = *query;
    work.label = query->label;
  } else if (fits(query) && fits(key) && query->rotation == key->rotation &&
             query->norms == key->norms && query->plus_one == key->plus_one) {
    work.query = *query;
    work.key = *key;
    work.label = query->label + " + " + key->label;
  } else {
    work.query.input = typed("query");
    work.key.input = typed("key");
    work.query.head_size = size;
  }
  const HeadsWork* value = heads_of("value");
  work.norms_values = value != nullptr && !value->rotates() && value->gain == kNoValue &&
                      work.key.norms && value->epsilon == work.key.epsilon;
  if (work.norms_values) work.label += " + " + value->label;
  work.value = work.norms_values ? value->input : typed("value");
  lowering.emit(layer, work);
}

}  // namespace

Op attention() {
  return {"attention",
          {{"query", Field::activation},
           {"key", Field::activation, true},
           {"value", Field::activation, true},
           {"key_cache", Field::state, true},
           {"value_cache", Field::state, true},
           {"kv_cache", Field::state, true, DType::fp8_e4m3},
           {"key_scale", Field::number, true},
           {"value_scale", Field::number, true},
           {"positions", Field::table, false, DType::i32},
           {"pages", Field::table, false, DType::i32},
           {"head_size", Field::size},
           {"window", Field::size, true},
           {"causal", Field::flag, true},
           {"skip_first", Field::flag, true},
           {"scale", Field::number, true},
           {"sinks", Field::weight, true}},
          infer,
          reference,
          lower,
          annotate};
}

}  // namespace mpk::ops::in_attention
