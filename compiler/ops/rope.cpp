// Turns values i and i + rotary_size / 2 of each head by the row's position times a frequency.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "compiler/lower/heads.h"
#include "compiler/ops/sequences.h"
#include "runtime/io/fail.h"

namespace mpk::ops::in_rope {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
constexpr std::string_view kOriginal = "original_max_position_embeddings";
constexpr int kMostDivisors = 256;

/// The keys of "divisors", which are the numbers of pairs.
const std::vector<std::string>& pair_keys() {
  static const std::vector<std::string> kKeys = [] {
    std::vector<std::string> keys(kMostDivisors);
    for (int i = 0; i < kMostDivisors; ++i) keys[i] = std::to_string(i);
    return keys;
  }();
  return kKeys;
}

double rotary_size(const Layer& layer) {
  return layer.number("rotary_size", layer.number("head_size"));
}

double needed(const Layer& layer, std::string_view key) {
  if (!layer.numbers.contains(key)) fail("its \"scaling\" lacks the key {}", quote(key));
  return layer.numbers.at(key);
}

/// How much of its own frequency pair i keeps, from 0 to 1. The rest is divided by the factor.
double kept_share(const Layer& layer, int i, double frequency) {
  const std::string& kind = layer.words.at("rope_type");
  if (kind == "linear" || kind == "proportional") return 0;
  if (kind == "longrope") return 1;
  if (kind == "llama3") {
    const double low = needed(layer, "low_freq_factor");
    const double high = needed(layer, "high_freq_factor");
    const double turns = needed(layer, kOriginal) * frequency / kTurn;
    return turns >= high ? 1 : turns <= low ? 0 : (turns - low) / (high - low);
  }
  if (kind != "yarn") {
    fail(
        "RoPE of kind {} is not supported; the kinds are linear, llama3, longrope, proportional "
        "and yarn",
        quote(kind));
  }
  const double size = rotary_size(layer);
  const auto pair_that_turns = [&](double times) {
    return size * std::log(needed(layer, kOriginal) / (times * kTurn)) /
           (2 * std::log(layer.number("theta")));
  };
  double low = pair_that_turns(layer.number("beta_fast", 32));
  double high = pair_that_turns(layer.number("beta_slow", 1));
  if (layer.number("truncate", 1) != 0)
    std::tie(low, high) = std::pair(std::floor(low), std::ceil(high));
  low = std::max(low, 0.0);
  high = std::min(high, size - 1);
  return 1 - std::clamp((i - low) / (high == low ? 0.001 : high - low), 0.0, 1.0);
}

/// The frequencies, and then the length that every pair is scaled by.
Doubles table_of(const Layer& layer) {
  const double size = rotary_size(layer);
  const bool scales = layer.words.contains("rope_type");
  const auto is = [&](const char* kind) { return scales && layer.words.at("rope_type") == kind; };
  const double factor = layer.number("factor", 1);
  Doubles table;
  for (int i = 0; 2 * i < size; ++i) {
    const double frequency = std::pow(layer.number("theta"), -2 * i / size);
    const double kept = scales ? kept_share(layer, i, frequency) : 1;
    table.push_back(frequency * (kept + (1 - kept) / factor));
    if (is("longrope")) {
      if (!layer.numbers.contains(std::to_string(i))) fail("its \"divisors\" lack pair {}", i);
      table.back() /= layer.number(std::to_string(i));
    }
    if (is("proportional") && i + 1 > needed(layer, "partial_rotary_factor") * size / 2)
      table.back() = 0;
  }
  if (is("longrope") && layer.numbers.contains(std::to_string(table.size())))
    fail("its \"divisors\" are for more than its {} pairs", table.size());
  table.push_back(
      layer.number("attention_factor", is("yarn") && factor > 1 ? 1 + 0.1 * std::log(factor) : 1));
  return table;
}

TensorInfo infer(const Layer& layer, const Graph& graph) {
  const Value& input = graph.values[layer["input"]];
  const auto size = static_cast<i64>(layer.number("head_size"));
  if (size % 2 != 0 || columns_of(input) % size != 0) {
    fail("head_size is {}, but must be even and divide the {} columns of input {}", size,
         columns_of(input), quote(input.name));
  }
  if (const auto turned = static_cast<i64>(rotary_size(layer)); turned % 2 != 0 || turned > size)
    fail("rotary_size is {}, but must be even and at most the head_size of {}", turned, size);
  if (layer.number("theta") <= 1)
    fail("theta must be above 1, but it is {}", layer.number("theta"));
  expect_sequences(layer, graph, input);
  table_of(layer);
  return {{}, input.dtype, input.shape};
}

void annotate(const Layer& layer, Graph& graph) {
  const i64 rows = rows_of(graph.values[layer["input"]]);
  annotate_row_starts(layer, graph, rows, rows);
}

Doubles reference(const Layer& layer, const Graph& graph, Operands& operands) {
  const Value& input = graph.values[layer["input"]];
  const std::vector<RowPlace> places = place_rows(layer, graph, operands, input);
  const Doubles table = table_of(layer);
  const i64 half = std::ssize(table) - 1;
  Doubles values = operands.doubles(layer["input"]);
  const auto size = static_cast<i64>(layer.number("head_size"));
  for (i64 head = 0; head < std::ssize(values); head += size) {
    const i64 row = head / columns_of(input);
    for (i64 i = 0; i < half; ++i) {
      const double angle = static_cast<double>(places[row].position) * table[i];
      const double low = values[head + i] * table.back();
      const double high = values[head + half + i] * table.back();
      values[head + i] = low * std::cos(angle) - high * std::sin(angle);
      values[head + half + i] = high * std::cos(angle) + low * std::sin(angle);
    }
  }
  return values;
}

void lower(const Layer& layer, Lowering& lowering) {
  HeadsWork work;
  work.input = layer["input"];
  work.head_size = static_cast<int>(layer.number("head_size"));
  const auto* norm = lowering.absorbable<HeadsWork>(work.input);
  if (norm != nullptr && !norm->rotates() && norm->head_size == work.head_size) work = *norm;
  const Doubles table = table_of(layer);
  work.rotation = {layer["positions"], {table.begin(), table.end()}};
  lowering.emit(layer, work);
}

}  // namespace

Op rope() {
  Field scaling{"scaling", Field::group, true};
  scaling.members = {
      {"rope_type", Field::word}, {"factor", Field::number}, {"truncate", Field::flag, true}};
  for (const std::string_view key : std::initializer_list<std::string_view>{
           kOriginal, "low_freq_factor", "high_freq_factor", "beta_fast", "beta_slow",
           "attention_factor", "partial_rotary_factor"}) {
    scaling.members.push_back({key, Field::number, true});
  }
  Field divisors{"divisors", Field::group, true};
  for (const std::string& key : pair_keys()) divisors.members.push_back({key, Field::number, true});
  scaling.members.push_back(divisors);
  return {"rope",
          {{"input", Field::activation},
           {"positions", Field::table, false, DType::i32},
           {"head_size", Field::size},
           {"rotary_size", Field::size, true},
           {"theta", Field::number},
           scaling},
          infer,
          reference,
          lower,
          annotate};
}

}  // namespace mpk::ops::in_rope
