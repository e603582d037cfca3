// Ends a step of decoding: each sequence takes its chosen tokens while its drafts were right. The
// last becomes its next input, or ends it.
#include <algorithm>

#include "compiler/lower/builder.h"
#include "compiler/lower/cost.h"
#include "compiler/ops/op.h"
#include "runtime/io/fail.h"
#include "tasks/sampling/advance/params.h"

namespace mpk::ops::in_advance {
namespace {

using namespace mpk::advance;

/// The entries of an optional tensor for each sequence.
int each_of(const Layer& layer, std::span<const Value> values, std::string_view field) {
  if (layer[field] == kNoValue) return 0;
  return static_cast<int>(rows_of(values[layer[field]]) / rows_of(values[layer["tokens"]]));
}

TensorInfo infer(const Layer& layer, const Graph& graph) {
  const Value& input = graph.values[layer["input"]];
  const i64 sequences = input.shape.front();
  const std::string because = "input " + quote(input.name);
  const auto has = [&](const char* field) { return layer[field] != kNoValue; };
  for (const char* field : {"tokens", "positions", "last_positions", "slots"})
    expect_shape(layer, graph, field, {sequences}, because);
  for (const auto& [field, most] : {std::pair<const char*, i64>{"stop_tokens", kMaxStopTokens},
                                    {"drafts", 2 * kMaxRows},
                                    {"history", kMaxSize}}) {
    if (!has(field)) continue;
    const Value& own = graph.values[layer[field]];
    expect_shape(layer, graph, field, {sequences, own.shape.back()}, because);
    if (own.shape.back() > most)
      fail("{} {} has more than the limit of {} for each sequence", field, quote(own.name), most);
  }
  const int rows = each_of(layer, graph.values, "input");
  if (rows > kMaxRows || rows > std::max(1, each_of(layer, graph.values, "drafts")))
    fail("input {} has {} rows for each sequence, but at most {} and those of its drafts",
         quote(input.name), rows, kMaxRows);
  expect_shape(layer, graph, "least_hits", {1}, "all sequences together");
  if (has("marks") != has("slots")) fail("slots and marks must be given together");
  if (has("marks")) {
    const Value& marks = graph.values[layer["marks"]];
    expect_shape(layer, graph, "marks", {marks.shape.front(), choose::kMarkRows, columns_of(marks)},
                 "its use in sample");
  }
  return {{}, DType::i32, input.shape};
}

void annotate(const Layer& layer, Graph& graph) {
  if (layer["least_hits"] != kNoValue) graph.values[layer["least_hits"]].limit_to(1);
  if (layer["history"] != kNoValue)
    graph.values[layer["last_positions"]].limit_to(4 * graph.values[layer["history"]].shape.back());
  if (layer["marks"] == kNoValue) return;
  graph.values[layer["slots"]].limit_to(graph.values[layer["marks"]].shape.front());
  graph.values[layer["slots"]].distinct = true;
}

std::optional<TensorInfo> infer_flag(std::string_view /*field*/, const Layer& /*layer*/,
                                     const Graph& /*graph*/) {
  return TensorInfo{{}, DType::i32, {1}};
}

Doubles reference(const Layer& layer, const Graph& graph, mpk::Operands& operands) {
  std::map<std::string_view, Doubles> own;
  for (const auto& [field, id] : layer.tensors) own[field] = operands.doubles(id);
  const auto of = [&](const char* field, size_t sequence) {
    const auto count = static_cast<size_t>(each_of(layer, graph.values, field));
    return std::span(own[field]).subspan(sequence * count, count);
  };
  const auto count = [&](size_t sequence, double token) {
    const Shape& shape = graph.values[layer["marks"]].shape;
    const auto slot = static_cast<i64>(own["slots"][sequence]);
    if (const auto id = static_cast<i64>(token);
        slot >= 0 && slot < shape[0] && id >= 0 && id < shape[2])
      ++own["marks"][(slot * choose::kMarkRows + choose::kCountRow) * shape[2] + id];
  };
  double hits = 0;
  for (size_t s = 0; s < own["tokens"].size(); ++s) {
    double& position = own["positions"][s];
    const std::span drafts = of("drafts", s);
    bool right = position >= 0;
    for (size_t next = 1; double& token : of("input", s)) {
      if (!right) {
        token = kNoToken;
        continue;
      }
      if (layer["marks"] != kNoValue) count(s, token);
      const bool ends = token < 0 || position >= own["last_positions"][s] ||
                        std::ranges::count(of("stop_tokens", s), token) > 0;
      position = ends ? -1 : position + 1;
      if (!ends) own["tokens"][s] = token;
      if (const auto at = static_cast<size_t>(std::max(position, 0.0));
          !ends && at < of("history", s).size())
        of("history", s)[at] = token;
      right = !ends && next < drafts.size() && drafts[next] == token;
      ++next;
    }
    hits += right ? 1 : 0;
  }
  const bool suited = layer["least_hits"] == kNoValue ||
                      (hits >= own["least_hits"][0]) == (each_of(layer, graph.values, "input") > 1);
  operands.give(layer.result("goes_on"),
                {suited && std::ranges::max(own["positions"]) >= 0 ? 1.0 : 0.0});
  for (const auto& [field, id] : layer.updates) operands.give(id, own[field]);
  return own["input"];
}

struct AdvanceWork final : Work {
  Layer layer;

  [[nodiscard]] std::vector<ValueId> reads() const override { return layer.operands(); }

  void tile(std::span<const Work* const> /*wave*/, TableBuilder& builder) const override {
    const auto buffer = [&](std::string_view field) { return builder.stored(layer[field]).buffer; };
    const auto each = [&](std::string_view field) {
      return each_of(layer, builder.values(), field);
    };
    const Variant variant{.stop_tokens = each("stop_tokens"),
                          .rows = each("input"),
                          .draft_rows = each("drafts"),
                          .counts_hits = layer["least_hits"] != kNoValue,
                          .history = layer["history"] != kNoValue,
                          .marks = layer["marks"] != kNoValue};
    const Shape marks = variant.marks ? builder.value(layer["marks"]).shape : Shape{0};
    builder.add_operation({.label = label,
                           .variant = TaskVariant(variant),
                           .shape_of = result,
                           .operands = {{kChosen, buffer("input")},
                                        {kTokens, buffer("tokens")},
                                        {kPositions, buffer("positions")},
                                        {kLastPositions, buffer("last_positions")},
                                        {kStopTokens, buffer("stop_tokens")},
                                        {kDrafts, buffer("drafts")},
                                        {kLeastHits, buffer("least_hits")},
                                        {kHistory, buffer("history")},
                                        {kSlots, buffer("slots")},
                                        {kMarks, buffer("marks")},
                                        {kOutput, builder.stored(result).buffer},
                                        {kGoesOn, builder.stored(layer.result("goes_on")).buffer}},
                           .scalars = {{kContext, each("history")},
                                       {kSlotCount, marks.front()},
                                       {kVocabulary, marks.back()}}});
    builder.add_task({.rows = static_cast<int>(rows_of(builder.value(result)))}, cost::kTaskNs);
  }
};

void lower(const Layer& layer, Lowering& lowering) {
  AdvanceWork work;
  work.layer = layer;
  lowering.emit(layer, work);
}

}  // namespace

Op advance() {
  return {.name = "advance",
          .fields = {{"input", Field::activation, false, DType::i32},
                     {"tokens", Field::state, false, DType::i32},
                     {"positions", Field::state, false, DType::i32},
                     {"last_positions", Field::table, false, DType::i32},
                     {"stop_tokens", Field::table, false, DType::i32},
                     {"drafts", Field::table, true, DType::i32},
                     {"least_hits", Field::table, true, DType::i32},
                     {"history", Field::state, true, DType::i32},
                     {"slots", Field::table, true, DType::i32},
                     {"marks", Field::state, true, DType::f32},
                     {"goes_on", Field::result, true}},
          .infer = infer,
          .reference = reference,
          .lower = lower,
          .annotate = annotate,
          .infer_result = infer_flag};
}

}  // namespace mpk::ops::in_advance
