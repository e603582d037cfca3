// output = a draw from softmax(input / temperature), among the top-k values, then the top-p mass,
// and then those with min-p of the likeliest's probability. Penalties and a mask come first.
//
// Each sequence has its own settings. Its seed and the row's position decide the draw.
#include <algorithm>
#include <cmath>

#include "compiler/lower/choose.h"
#include "compiler/lower/convert.h"
#include "compiler/ops/formulas.h"
#include "compiler/ops/sequences.h"
#include "runtime/io/fail.h"
#include "tasks/sampling/choose/params.h"

namespace mpk::ops::in_sample {
namespace {

TensorInfo infer(const Layer& layer, const Graph& graph) {
  const i64 sequences = expect_sequences(layer, graph, graph.values[layer["input"]]);
  for (const char* field : {"temperature", "top_k", "top_p", "seed", "min_p", "slots"}) {
    expect_shape(layer, graph, field, {sequences}, "its positions");
  }
  const Value& input = graph.values[layer["input"]];
  const auto has = [&](const char* field) { return layer[field] != kNoValue; };
  if (has("marks") != has("slots") || has("marks") != has("penalties"))
    fail("penalties, slots and marks must be given together");
  const Value& positions = graph.values[layer["positions"]];
  if (has("drafts") && (!has("marks") || has("mask") || positions.row_starts != kNoValue ||
                        sequence_rows(input, positions) > 32))
    fail("drafts need penalties, no mask, and up to 32 rows for each sequence alike");
  if (!has("drafts") && (has("marks") || has("mask")) && sequence_rows(input, positions) != 1)
    fail("with penalties or a mask, each sequence must have one row, or drafts");
  if (has("id_offsets") && (has("marks") || has("mask")))
    fail("id_offsets go with neither penalties nor a mask");
  const std::string because = "input " + quote(input.name);
  expect_shape(layer, graph, "drafts", one_id_per_row(layer, graph).shape, because);
  expect_shape(layer, graph, "id_offsets", {columns_of(input)}, because);
  expect_shape(layer, graph, "penalties", {sequences, 3}, because);
  expect_shape(layer, graph, "mask", {sequences, ceil_div(columns_of(input), 32)}, because);
  if (has("marks")) {
    expect_shape(layer, graph, "marks",
                 {graph.values[layer["marks"]].shape.front(), choose::kMarkRows, columns_of(input)},
                 because);
  }
  return one_id_per_row(layer, graph);
}

void annotate(const Layer& layer, Graph& graph) {
  graph.values[layer["top_k"]].limit_to(50);
  const i64 rows = rows_of(graph.values[layer["input"]]);
  annotate_row_starts(layer, graph, rows, rows);
  if (layer["marks"] == kNoValue) return;
  graph.values[layer["slots"]].limit_to(graph.values[layer["marks"]].shape.front());
  graph.values[layer["slots"]].distinct = true;
}

/// Where the sequence's slot starts in the marks, if it has one.
std::optional<i64> marks_of(const Layer& layer, const Graph& graph, Operands& operands,
                            i64 sequence) {
  if (layer["marks"] == kNoValue) return std::nullopt;
  const Value& marks = graph.values[layer["marks"]];
  const auto slot = static_cast<i64>(operands.doubles(layer["slots"])[sequence]);
  if (slot < 0 || slot >= marks.shape.front()) return std::nullopt;
  return slot * choose::kMarkRows * columns_of(marks);
}

/// A row after its penalties and its mask.
Doubles changed_logits(const Layer& layer, const Graph& graph, Operands& operands, i64 row) {
  const i64 width = columns_of(graph.values[layer["input"]]);
  const auto first = operands.doubles(layer["input"]).begin() + row * width;
  Doubles logits(first, first + width);
  const i64 rows = sequence_rows(graph.values[layer["input"]], graph.values[layer["positions"]]);
  if (const std::optional<i64> slot = marks_of(layer, graph, operands, row / rows)) {
    const auto marks = std::span(operands.doubles(layer["marks"])).subspan(*slot);
    const auto penalties = std::span(operands.doubles(layer["penalties"])).subspan(row / rows * 3);
    for (i64 id = 0; id < width; ++id) {
      double& logit = logits[id] += marks[id];
      double count = marks[width + id];
      for (i64 own = row; own % rows > 0; --own)
        count += static_cast<i64>(operands.doubles(layer["drafts"])[own]) == id ? 1 : 0;
      if (count > 0) logit = logit < 0 ? logit * penalties[0] : logit / penalties[0];
      if (count >= 1) logit -= penalties[1] + penalties[2] * std::floor(count);
    }
  }
  if (layer["mask"] == kNoValue) return logits;
  const auto words = std::span(operands.doubles(layer["mask"])).subspan(row * ceil_div(width, 32));
  for (i64 id = 0; id < width; ++id) {
    if ((static_cast<int>(words[id / 32]) >> id % 32 & 1) == 0) logits[id] = -INFINITY;
  }
  return logits;
}

/// The smallest logit that may be drawn. Those equal to it may be too.
double least_allowed(std::span<const double> logits, double temperature, double top_k,
                     double top_p) {
  Doubles sorted(logits.begin(), logits.end());
  std::ranges::sort(sorted, std::greater{});
  size_t kept = top_k > 0 ? std::min(static_cast<size_t>(top_k), sorted.size()) : sorted.size();
  while (kept < sorted.size() && sorted[kept] == sorted[kept - 1]) ++kept;
  Doubles sums;
  for (size_t i = 0; i < kept; ++i) {
    sums.push_back((i > 0 ? sums.back() : 0) + std::exp((sorted[i] - sorted[0]) / temperature));
  }
  if (!(top_p < 1)) return sorted[kept - 1];
  return sorted[std::ranges::lower_bound(sums, top_p * sums.back()) - sums.begin()];
}

Doubles reference(const Layer& layer, const Graph& graph, Operands& operands) {
  const Value& input = graph.values[layer["input"]];
  const std::vector<RowPlace> places = place_rows(layer, graph, operands, input);
  const i64 width = columns_of(input);
  const auto id_of = [&](int column) {
    if (layer["id_offsets"] == kNoValue) return column;
    return choose::offset_id(column,
                             static_cast<float>(operands.doubles(layer["id_offsets"])[column]));
  };
  Doubles ids;
  for (int row = 0; row < rows_of(input); ++row) {
    const auto setting = [&](std::string_view field) {
      return operands.doubles(layer[field])[places[row].sequence];
    };
    const Doubles logits = changed_logits(layer, graph, operands, row);
    const double temperature = setting("temperature");
    ids.push_back(index_of_largest(logits));
    if (ids.back() < 0 || !(temperature > 0)) continue;
    double least = least_allowed(logits, temperature, setting("top_k"), setting("top_p"));
    if (layer["min_p"] != kNoValue && setting("min_p") > 0) {
      least = std::max(least, std::ranges::max(logits) +
                                  temperature * std::log(std::min(setting("min_p"), 1.0)));
    }
    const auto seed = static_cast<int>(setting("seed"));
    const auto position = static_cast<int>(places[row].position);
    Doubles scores(width, -INFINITY);
    for (int id = 0; id < width; ++id) {
      if (logits[id] < least) continue;
      const double uniform = (choose::noise_bits(seed, position, id_of(id)) + 0.5) * 0x1p-32;
      scores[id] = logits[id] / temperature - std::log(-std::log1p(-uniform));
    }
    ids.back() = index_of_largest(scores);
  }
  Doubles output = ids;
  for (double& id : output)
    id = id < 0 ? layer.number("fallback", choose::kNoChoice) : id_of(static_cast<int>(id));
  if (layer["marks"] == kNoValue) return output;
  Doubles marks = operands.doubles(layer["marks"]);
  for (i64 row = 0; row < std::ssize(ids) && layer["drafts"] == kNoValue; ++row) {
    const std::optional<i64> slot = marks_of(layer, graph, operands, row);
    if (slot && ids[row] >= 0) ++marks[*slot + width + static_cast<i64>(ids[row])];
  }
  operands.give(layer.updates.at("marks"), std::move(marks));
  return output;
}

void lower(const Layer& layer, Lowering& lowering) {
  ChooseWork work;
  work.logits = layer["input"];
  work.temperature = layer["temperature"];
  work.top_k = layer["top_k"];
  work.top_p = layer["top_p"];
  work.seed = layer["seed"];
  work.positions = layer["positions"];
  work.min_p = layer["min_p"];
  work.penalties = layer["penalties"];
  work.slots = layer["slots"];
  work.marks = layer["marks"];
  work.mask = layer["mask"];
  work.drafts = layer["drafts"];
  work.id_offsets = layer["id_offsets"];
  work.fallback = static_cast<int>(layer.number("fallback", choose::kNoChoice));
  if ((work.marks != kNoValue || work.mask != kNoValue) &&
      lowering.value(work.logits).dtype != DType::f32)
    work.logits = convert(lowering, work.logits, DType::f32, "the input of " + layer.label);
  lowering.emit(layer, work);
}

}  // namespace

Op sample() {
  return {"sample",
          {{"input", Field::activation},
           {"temperature", Field::table, false, DType::f32},
           {"top_k", Field::table, false, DType::i32},
           {"top_p", Field::table, false, DType::f32},
           {"seed", Field::table, false, DType::i32},
           {"positions", Field::table, false, DType::i32},
           {"min_p", Field::table, true, DType::f32},
           {"penalties", Field::table, true, DType::f32},
           {"slots", Field::table, true, DType::i32},
           {"marks", Field::state, true, DType::f32},
           {"mask", Field::table, true, DType::i32},
           {"drafts", Field::table, true, DType::i32},
           {"id_offsets", Field::weight, true, DType::f32},
           {"fallback", Field::index, true}},
          infer,
          reference,
          lower,
          annotate};
}

}  // namespace mpk::ops::in_sample
