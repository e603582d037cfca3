// output = a draw from softmax(input / temperature), among the top-k values and then the top-p mass
//
// Each sequence has its own settings. Its seed and the row's position decide the draw.
#include <algorithm>
#include <cmath>

#include "compiler/lower/choose.h"
#include "compiler/ops/formulas.h"
#include "compiler/ops/sequences.h"
#include "tasks/sampling/choose/params.h"

namespace mpk::ops::in_sample {
namespace {

TensorInfo infer(const Layer& layer, const Graph& graph) {
  const i64 sequences = expect_sequences(layer, graph, graph.values[layer["input"]]);
  for (const char* field : {"temperature", "top_k", "top_p", "seed"}) {
    expect_shape(layer, graph, field, {sequences}, "its positions");
  }
  return one_id_per_row(layer, graph);
}

void annotate(const Layer& layer, Graph& graph) {
  graph.values[layer["top_k"]].limit_to(50);
  const i64 rows = rows_of(graph.values[layer["input"]]);
  annotate_row_starts(layer, graph, rows, rows);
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
  Doubles ids;
  for (int row = 0; row < rows_of(input); ++row) {
    const auto setting = [&](std::string_view field) {
      return operands.doubles(layer[field])[places[row].sequence];
    };
    const auto logits = std::span(operands.doubles(layer["input"])).subspan(row * width, width);
    const double temperature = setting("temperature");
    ids.push_back(index_of_largest(logits));
    if (ids.back() < 0 || !(temperature > 0)) continue;
    const double least = least_allowed(logits, temperature, setting("top_k"), setting("top_p"));
    const auto seed = static_cast<int>(setting("seed"));
    const auto position = static_cast<int>(places[row].position);
    Doubles scores(width, -INFINITY);
    for (int id = 0; id < width; ++id) {
      if (logits[id] < least) continue;
      const double uniform = (choose::noise_bits(seed, position, id) + 0.5) * 0x1p-32;
      scores[id] = logits[id] / temperature - std::log(-std::log1p(-uniform));
    }
    ids.back() = index_of_largest(scores);
  }
  return ids;
}

void lower(const Layer& layer, Lowering& lowering) {
  ChooseWork work;
  work.logits = layer["input"];
  work.temperature = layer["temperature"];
  work.top_k = layer["top_k"];
  work.top_p = layer["top_p"];
  work.seed = layer["seed"];
  work.positions = layer["positions"];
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
           {"positions", Field::table, false, DType::i32}},
          infer,
          reference,
          lower,
          annotate};
}

}  // namespace mpk::ops::in_sample
