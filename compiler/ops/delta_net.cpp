// Linear attention by the gated delta rule, with the convolution and the gated norm around it.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/lower/builder.h"
#include "compiler/lower/cost.h"
#include "compiler/ops/sequences.h"
#include "runtime/io/fail.h"
#include "tasks/attention/delta/params.h"

namespace mpk::ops::in_delta_net {
namespace {

using namespace mpk::delta;

/// From the instructions that one SM issues for a head: to find and load it, and for each chunk.
constexpr double kHeadNs = 2000;
constexpr double kChunkNs = 1600;

Variant variant_of(const Layer& layer, std::span<const Value> values) {
  const Value& input = values[layer["input"]];
  const auto heads = static_cast<int>(columns_of(values[layer["decay"]]));
  const auto width = static_cast<int>(columns_of(values[layer["gate"]]));
  const auto key_size = static_cast<int>(columns_of(values[layer["matrices"]]));
  const Value& slots = values[layer["slots"]];
  const ValueId starts = values[layer["positions"]].row_starts;
  return {.type = input.dtype,
          .key_heads = static_cast<int>(columns_of(input) - width) / 2 / key_size,
          .heads = heads,
          .key_size = key_size,
          .value_size = width / heads,
          .copies = slots.shape.size() == 1 ? 0 : static_cast<int>(slots.shape.back() / 2),
          .ragged_rows = starts != kNoValue,
          .waits = !std::ranges::all_of(present({layer["positions"], starts, layer["slots"],
                                                 layer["matrices"], layer["recent"]}),
                                        [&](ValueId id) { return values[id].is_settled(); })};
}

void check_sizes(const Layer& layer, const Graph& graph, const Variant& v) {
  const Value& input = graph.values[layer["input"]];
  const Value& gate = graph.values[layer["gate"]];
  for (const int size : {v.key_size, v.value_size}) {
    if (!within(size, kMaxHeadSize) || size % 16 != 0)
      fail("its head sizes must be multiples of 16 up to {}, but one is {}", kMaxHeadSize, size);
  }
  if (v.key_heads <= 0 || v.heads % v.key_heads != 0 || v.input_width() != columns_of(input) ||
      i64{v.heads} * v.value_size != columns_of(gate) || v.heads > 1024) {
    fail(
        "input {} has {} columns, but must have queries and keys with heads of {}, and then the {} "
        "values of gate {}. Those are {} heads, at most 1024, which share the keys' heads equally",
        quote(input.name), columns_of(input), v.key_size, columns_of(gate), quote(gate.name),
        v.heads);
  }
}

TensorInfo infer(const Layer& layer, const Graph& graph) {
  const Value& input = graph.values[layer["input"]];
  for (const char* field : {"input", "gate", "decay", "strength", "recent"}) {
    const Value& value = graph.values[layer[field]];
    if (!is_half(value.dtype) || value.dtype != input.dtype)
      fail("{} {} must have the type of its input, bf16 or f16", field, quote(value.name));
  }
  const Variant v = variant_of(layer, graph.values);
  check_sizes(layer, graph, v);
  const auto rows_of_size = [&](i64 columns) {
    Shape shape = input.shape;
    shape.back() = columns;
    return shape;
  };
  const Shape output = rows_of_size(i64{v.heads} * v.value_size);
  const i64 slots = graph.values[layer["matrices"]].shape.front();
  const i64 sequences = expect_sequences(layer, graph, input);
  expect_shape(layer, graph, "gate", output, "its input's rows");
  expect_shape(layer, graph, "decay", rows_of_size(v.heads), "its input's rows");
  expect_shape(layer, graph, "strength", rows_of_size(v.heads), "its decay");
  expect_shape(layer, graph, "convolution", {v.input_width(), 1, kTaps},
               fmt::format("{} taps for each of its input's columns", kTaps));
  expect_shape(layer, graph, "log_rate", {v.heads}, "its heads");
  expect_shape(layer, graph, "decay_bias", {v.heads}, "its heads");
  expect_shape(layer, graph, "weight", {v.value_size}, "a head's values");
  expect_shape(layer, graph, "matrices", {slots, output.back(), v.key_size}, "its heads");
  expect_shape(layer, graph, "recent",
               {slots, i64{v.heads} * kRingRows, v.ring_column(kParts) + kExtras}, "its matrices");
  expect_shape(
      layer, graph, "slots",
      v.copies == 0 ? Shape{sequences} : Shape{sequences, 1 + 2 * lesser(v.copies, kMaxCopies)},
      fmt::format("a slot and at most {} copies for each sequence", kMaxCopies));
  return {{}, input.dtype, output};
}

void annotate(const Layer& layer, Graph& graph) {
  const i64 rows = rows_of(graph.values[layer["input"]]);
  Value& slots = graph.values[layer["slots"]];
  slots.limit_to(graph.values[layer["matrices"]].shape.front());
  slots.distinct = true;
  graph.values[layer["positions"]].limit_to(kMaxPosition);
  annotate_row_starts(layer, graph, rows, rows);
}

double silu(double x) { return x / (1 + std::exp(-x)); }

class DeltaReference {
 public:
  DeltaReference(const Layer& layer, const Graph& graph, mpk::Operands& operands)
      : layer_(layer),
        operands_(operands),
        v_(variant_of(layer, graph.values)),
        matrices_(given("matrices")),
        recent_(given("recent")),
        output_(given("gate").size()) {}

  /// A sequence's rows are `rows` from `row` on.
  void run(i64 sequence, int head, i64 row, i64 rows) {
    const auto start = static_cast<i64>(given("positions")[sequence]);
    const auto entry = [&](int i) {
      return static_cast<i64>(given("slots")[sequence * (1 + 2 * v_.copies) + i]);
    };
    i64 source = entry(0);
    std::multimap<i64, i64> saves;  // Slots, by position.
    for (int i = 0; i < v_.copies; ++i) {
      const i64 position = entry(2 + 2 * i) * kChunk;
      if (position == start && start > 0) source = entry(1 + 2 * i);
      if (position > start) saves.emplace(position, entry(1 + 2 * i));
    }
    i64 since = start / kChunk * kChunk;
    if (since > 0 && (ring(source, head, 0)[mark()] > 0) != (since / kChunk % 2 == 1))
      since -= kChunk;
    const i64 end = start + rows;
    const i64 settles = (rows > kChunk ? end : start) / kChunk * kChunk;

    Tokens tokens;
    for (i64 p = std::max<i64>(since - (kTaps - 1), 0); p < end; ++p) {
      tokens[p] = p < start ? Doubles(ring(source, head, p), ring(source, head, p) + mark())
                            : token_of(row + p - start, head);
    }
    Doubles matrix(static_cast<size_t>(v_.value_size) * v_.key_size);
    if (since > 0) std::copy_n(matrix_of(source, head), matrix.size(), matrix.begin());
    const auto store = [&](i64 slot, i64 stands, i64 last) {
      std::ranges::copy(matrix, matrix_of(slot, head));
      for (i64 p = std::max<i64>(stands - (kTaps - 1), 0); p < last; ++p)
        std::ranges::copy(tokens[p], ring(slot, head, p));
      ring(slot, head, 0)[mark()] = static_cast<double>(stands / kChunk % 2);
    };
    for (i64 p = since; p <= end; ++p) {
      if (p == settles) store(entry(0), p, end);
      for (auto [save, last] = saves.equal_range(p); save != last; ++save)
        store(save->second, p, p);
      if (p == end) break;
      const Doubles result = take_token(tokens, p, head, matrix);
      if (p >= start) finish(result, ((row + p - start) * v_.heads + head) * v_.value_size);
    }
  }

  Doubles results() && {
    operands_.give(layer_.updates.at("matrices"), std::move(matrices_));
    operands_.give(layer_.updates.at("recent"), std::move(recent_));
    return std::move(output_);
  }

 private:
  /// By position, as the ring holds them.
  using Tokens = std::map<i64, Doubles>;

  static double dot(const double* a, const Doubles& b) {
    return std::inner_product(b.begin(), b.end(), a, 0.0);
  }

  const Doubles& given(std::string_view field) { return operands_.doubles(layer_[field]); }
  [[nodiscard]] int mark() const { return v_.ring_column(kParts) + kMarkExtra; }

  double* matrix_of(i64 slot, int head) {
    return &matrices_[(slot * v_.heads + head) * v_.value_size * v_.key_size];
  }

  double* ring(i64 slot, int head, i64 position) {
    return &recent_[((slot * v_.heads + head) * kRingRows + position % kRingRows) *
                    (v_.ring_column(kParts) + kExtras)];
  }

  Doubles token_of(i64 row, int head) {
    Doubles token;
    for (int part = 0; part < kParts; ++part) {
      std::copy_n(&given("input")[row * v_.input_width() + v_.input_column(part, head)],
                  v_.size(part), std::back_inserter(token));
    }
    for (const char* field : {"decay", "strength"})
      token.push_back(given(field)[row * v_.heads + head]);
    return token;
  }

  Doubles convolved(const Tokens& tokens, i64 position, int head, int part) {
    const double* taps = &given("convolution")[i64{v_.input_column(part, head)} * kTaps];
    Doubles x(v_.size(part));
    for (int back = 0; back < kTaps && back <= position; ++back) {
      const double* input = &tokens.at(position - back)[v_.ring_column(part)];
      for (size_t c = 0; c < x.size(); ++c) x[c] += taps[c * kTaps + kTaps - 1 - back] * input[c];
    }
    std::ranges::transform(x, x.begin(), silu);
    const double norm = part == kValues ? 1 : std::sqrt(dot(x.data(), x) + kUnitEpsilon);
    for (double& value : x) value /= norm;
    return x;
  }

  Doubles take_token(const Tokens& tokens, i64 position, int head, Doubles& matrix) {
    const double* extras = &tokens.at(position)[v_.ring_column(kParts)];
    const double time = extras[kDecayExtra] + given("decay_bias")[head];
    const double softplus = std::max(time, 0.0) + std::log1p(std::exp(-std::abs(time)));
    const double decay = std::exp(-std::exp(given("log_rate")[head]) * softplus);
    const double strength = 1 / (1 + std::exp(-extras[kStrengthExtra]));
    const Doubles query = convolved(tokens, position, head, kQueries);
    const Doubles key = convolved(tokens, position, head, kKeys);
    Doubles values = convolved(tokens, position, head, kValues);
    for (double* row = matrix.data(); double& value : values) {
      const double update = strength * (value - decay * dot(row, key));
      for (int c = 0; c < v_.key_size; ++c) row[c] = decay * row[c] + update * key[c];
      value = dot(row, query) / std::sqrt(v_.key_size);
      row += v_.key_size;
    }
    return values;
  }

  void finish(const Doubles& result, i64 first) {
    const double norm =
        std::sqrt(dot(result.data(), result) / v_.value_size + layer_.number("eps", 1e-6));
    for (int r = 0; r < v_.value_size; ++r)
      output_[first + r] = result[r] / norm * given("weight")[r] * silu(given("gate")[first + r]);
  }

  const Layer& layer_;
  mpk::Operands& operands_;
  Variant v_;
  Doubles matrices_, recent_, output_;
};

Doubles reference(const Layer& layer, const Graph& graph, mpk::Operands& operands) {
  DeltaReference net(layer, graph, operands);
  const std::vector<RowPlace> places =
      place_rows(layer, graph, operands, graph.values[layer["input"]]);
  for (i64 row = 0; row < std::ssize(places);) {
    const RowPlace& first = places[row];
    const i64 rows = std::ranges::count(places, first.sequence, &RowPlace::sequence);
    for (int head = 0; first.start >= 0 && head < columns_of(graph.values[layer["decay"]]); ++head)
      net.run(first.sequence, head, row, rows);
    row += rows;
  }
  return std::move(net).results();
}

struct DeltaWork final : Work {
  Layer layer;

  [[nodiscard]] std::vector<ValueId> reads() const override { return layer.operands(); }

  void tile(std::span<const Work* const> /*wave*/, TableBuilder& builder) const override {
    const auto buffer = [&](std::string_view field) { return builder.stored(layer[field]).buffer; };
    const Variant v = variant_of(layer, builder.values());
    const Value& shape = builder.value(result);
    const Value& positions = builder.value(layer["positions"]);
    builder.add_operation(
        {.label = label,
         .variant = TaskVariant(v),
         .shape_of = result,
         .operands = {{kInput, buffer("input")},
                      {kGate, buffer("gate")},
                      {kDecay, buffer("decay")},
                      {kStrength, buffer("strength")},
                      {kConvolution, buffer("convolution")},
                      {kLogRate, buffer("log_rate")},
                      {kDecayBias, buffer("decay_bias")},
                      {kGain, buffer("weight")},
                      {kPositions, buffer("positions")},
                      {kRowStarts, builder.stored(positions.row_starts).buffer},
                      {kSlots, buffer("slots")},
                      {kMatrices, buffer("matrices")},
                      {kRecent, buffer("recent")},
                      {kOutput, builder.stored(result).buffer}},
         .scalars = {
             {kSequenceRows, sequence_rows(shape, positions)},
             {kSequences, rows_of(positions)},
             {kSlotCount, builder.value(layer["matrices"]).shape.front()},
             {kEpsilon, std::bit_cast<int>(static_cast<float>(layer.number("eps", 1e-6)))}}});
    const i64 items = rows_of(positions) * v.heads;
    const auto tasks = static_cast<int>(lesser(items, builder.machine().workers));
    // Ragged rows are slowest when one sequence has them all.
    const i64 turns = ceil_div(v.ragged_rows ? v.heads : items, tasks);
    const double each = kHeadNs + kChunkNs * ceil_div(sequence_rows(shape, positions), kChunk);
    for (int slice = 0; slice < tasks; ++slice) {
      builder.add_task({.rows = static_cast<int>(rows_of(shape)), .depth = tasks, .slice = slice},
                       cost::kTaskNs + static_cast<double>(turns) * each);
    }
  }
};

void lower(const Layer& layer, Lowering& lowering) {
  if (lowering.value(layer.output).dtype != lowering.value(layer["input"]).dtype)
    fail("{}: its output has the type of its input", layer.label);
  DeltaWork work;
  work.layer = layer;
  lowering.emit(layer, work);
}

}  // namespace

Op delta_net() {
  return {"delta_net",
          {{"input", Field::activation},
           {"gate", Field::activation},
           {"decay", Field::activation},
           {"strength", Field::activation},
           {"convolution", Field::weight, false, DType::f32},
           {"log_rate", Field::weight, false, DType::f32},
           {"decay_bias", Field::weight, false, DType::f32},
           {"weight", Field::weight, false, DType::f32},
           {"eps", Field::number, true},
           {"matrices", Field::state, false, DType::f32},
           {"recent", Field::state},
           {"positions", Field::table, false, DType::i32},
           {"slots", Field::table, false, DType::i32}},
          infer,
          reference,
          lower,
          annotate};
}

}  // namespace mpk::ops::in_delta_net
