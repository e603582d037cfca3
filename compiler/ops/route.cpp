// output = the indices of each row's top_k largest values, and weights = their softmax
#include <cmath>

#include "compiler/lower/experts.h"
#include "compiler/ops/op.h"
#include "runtime/io/fail.h"
#include "tasks/moe/route/host.h"

namespace mpk::ops::in_route {
namespace {

mpk::route::Choice choice_of(const Layer& layer, const Value& input) {
  return {input.dtype, static_cast<int>(columns_of(input)),
          static_cast<int>(layer.number("top_k"))};
}

TensorInfo infer_ids(const Layer& layer, const Graph& graph) {
  const Value& input = graph.values[layer["input"]];
  const mpk::route::Choice choice = choice_of(layer, input);
  if (input.shape.size() < 2 || !choice.is_valid()) {
    fail(
        "input {} is {} and top_k is {}, but it takes [tokens, experts], and chooses up to {} of "
        "up to {} experts",
        quote(input.name), to_string(input.shape), choice.top_k, mpk::route::kMaxChosen,
        mpk::route::kMaxExperts);
  }
  expect_shape(layer, graph, "expert_scales", {choice.experts}, "input " + quote(input.name));
  TensorInfo ids{{}, DType::i32, input.shape};
  ids.shape.back() = choice.top_k;
  return ids;
}

std::optional<TensorInfo> infer_weights(std::string_view /*field*/, const Layer& layer,
                                        const Graph& graph) {
  return TensorInfo{{}, DType::f32, graph.values[layer.output].shape};
}

Doubles reference(const Layer& layer, const Graph& graph, Operands& operands) {
  const mpk::route::Choice choice = choice_of(layer, graph.values[layer["input"]]);
  const std::span<const double> all = operands.doubles(layer["input"]);
  const Doubles scales = layer["expert_scales"] == kNoValue
                             ? Doubles(choice.experts, 1)
                             : operands.doubles(layer["expert_scales"]);
  Doubles ids;
  Doubles weights;
  for (size_t first = 0; first < all.size(); first += choice.experts) {
    const auto logits = all.subspan(first, choice.experts);
    const std::vector<int> order = mpk::route::top_k(logits, choice.experts);
    const auto share = [&](int rank) {
      return std::exp((logits[order[rank]] - logits[order[0]]) * layer.number("scale", 1));
    };
    double total = 0;
    const int counted = layer.number("normalize") != 0 ? choice.top_k : choice.experts;
    // A NaN spoils the row even if it is not chosen.
    for (int rank = 0; rank < choice.experts; ++rank)
      total += share(rank) * (rank < counted ? 1 : 0);
    for (int rank = 0; rank < choice.top_k; ++rank) {
      ids.push_back(order[rank]);
      weights.push_back(share(rank) / total * scales[order[rank]]);
    }
  }
  operands.give(layer.result("weights"), weights);
  return ids;
}

void lower(const Layer& layer, Lowering& lowering) {
  RouteWork work;
  work.logits = layer["input"];
  work.expert_scales = layer["expert_scales"];
  work.scale = static_cast<float>(layer.number("scale", 1));
  work.variant = {.choice = choice_of(layer, lowering.value(work.logits)),
                  .normalises = layer.number("normalize") != 0,
                  .scaled = work.scale != 1,
                  .expert_scales = work.expert_scales == kNoValue
                                       ? kAbsent
                                       : lowering.value(work.expert_scales).dtype};
  lowering.emit(layer, work);
}

}  // namespace

Op route() {
  return {.name = "route",
          .fields = {{"input", Field::activation},
                     {"top_k", Field::size},
                     {"normalize", Field::flag, true},
                     {"scale", Field::number, true},
                     {"expert_scales", Field::weight, true},
                     {"weights", Field::result, true}},
          .infer = infer_ids,
          .reference = reference,
          .lower = lower,
          .infer_result = infer_weights};
}

}  // namespace mpk::ops::in_route
