#include "compiler/lower/experts.h"

#include <bit>

#include "compiler/lower/cost.h"
#include "tasks/moe/dispatch/params.h"

namespace mpk {
namespace {

struct DispatchWork final : Work {
  ValueId labels = kNoValue;
  ValueId source = kNoValue;  ///< The labels, or the logits that they follow from.
  dispatch::Variant variant{};

  [[nodiscard]] std::vector<ValueId> reads() const override { return {source}; }

  void tile(std::span<const Work* const> /*wave*/, TableBuilder& builder) const override {
    builder.add_operation({.label = label,
                           .variant = TaskVariant(variant),
                           .shape_of = labels,
                           .operands = {{dispatch::kLabels, builder.stored(source).buffer},
                                        {dispatch::kSchedule, builder.stored(result).buffer},
                                        {dispatch::kTally, builder.counters(1, 1)}},
                           .writes_value = false});
    builder.add_task({0, variant.rows}, cost::kTaskNs * (2 + 2.0 * variant.rows / kMathThreads));
  }
};

}  // namespace

void RouteWork::tile(std::span<const Work* const> /*wave*/, TableBuilder& builder) const {
  builder.add_operation({.label = label,
                         .variant = TaskVariant(variant),
                         .shape_of = result,
                         .operands = {{route::kLogits, builder.stored(logits).buffer},
                                      {route::kIds, builder.stored(result).buffer},
                                      {route::kWeights, builder.stored(extra_results.at(0)).buffer},
                                      {route::kExpertScales, builder.stored(expert_scales).buffer}},
                         .scalars = {{route::kScale, std::bit_cast<int>(scale)}}});
  const auto tokens = static_cast<int>(rows_of(builder.value(logits)));
  const int turns = ceil_div(tokens, kMathWarps * builder.machine().workers);
  const int top_k = variant.choice.top_k;
  for (int token = 0; token < tokens; token += turns * kMathWarps) {
    builder.add_task({token * top_k, lesser(turns * kMathWarps, tokens - token) * top_k},
                     cost::kTaskNs * (1 + 2 * turns));
  }
}

const RouteWork* route_behind(const Lowering& lowering, ValueId labels, int groups,
                              i64 most_tokens) {
  const auto* route = lowering.producer<RouteWork>(labels);
  const bool fits = route != nullptr && route->variant.choice.experts == groups &&
                    rows_of(lowering.value(route->logits)) <= most_tokens;
  return fits ? route : nullptr;
}

ValueId schedule_for(Lowering& lowering, ValueId labels, int groups, const std::string& label) {
  for (size_t i = lowering.works().size(); i-- > 0;) {
    const auto* latest = dynamic_cast<const DispatchWork*>(lowering.works()[i].get());
    if (latest == nullptr) continue;
    if (latest->labels == labels && latest->variant.groups == groups) return latest->result;
    break;
  }
  auto work = std::make_shared<DispatchWork>();
  work->source = work->labels = labels;
  const auto rows = static_cast<int>(rows_of(lowering.value(labels)));
  work->variant = {.groups = groups, .rows = rows};
  if (const RouteWork* route = route_behind(lowering, labels, groups, dispatch::kMaxRoutedTokens)) {
    work->source = route->logits;
    work->variant.choice = route->variant.choice;
  }
  const ValueId schedule =
      lowering.add_value({{"schedule", DType::f32, {dispatch::schedule_bytes(groups, rows) / 4}}});
  lowering.emit("the schedule of " + label, schedule, work);
  return schedule;
}

}  // namespace mpk
