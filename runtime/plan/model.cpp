#include "runtime/plan/model.h"

#include <algorithm>

#include "runtime/io/fail.h"
#include "runtime/io/tensor.h"
#include "tasks/attention/delta/params.h"
#include "tasks/attention/paged/params.h"
#include "tasks/sampling/advance/params.h"
#include "tasks/sampling/logprobs/params.h"
#include "tasks/task_type.h"

namespace mpk {
namespace {

void check_ports(const ModelTable& table, const ModelLimits& limits) {
  const PlanData& plan = PlanData::of(table.plan);
  const Ports ports = ports_of(table.role, table.rows(), limits);
  const auto is_state = [&](const TensorInfo& tensor) {
    return std::ranges::count(plan.states, tensor) > 0;
  };
  const bool decodes = loops(table.role);
  std::vector<TensorInfo> outputs = plan.outputs;
  while (table.role == TableRole::verify && outputs.size() > ports.outputs.size() &&
         outputs.back().name.starts_with(kDraftScope))
    outputs.pop_back();
  if (!std::ranges::is_permutation(plan.inputs, ports.inputs) || outputs != ports.outputs ||
      !std::ranges::all_of(ports.states, is_state) || decodes != (plan.config.loops != 0) ||
      (decodes ? table.rows() >
                     (table.role == TableRole::verify ? limits.drafting_batch() : limits.batch)
               : table.rows() < limits.samples())) {
    fail("a table's inputs and outputs are not those of a model");
  }
}

}  // namespace

int ModelLimits::table_pages() const {
  return ceil_div(context, attention::kPageTokens) + (drafts > 0 ? 1 : 0);
}

int window_span(int window, int chunk) {
  using attention::kPageTokens;
  return window == 0 ? 0 : ceil_div(window - 1, kPageTokens) + ceil_div(chunk, kPageTokens) + 1;
}

Ports ports_of(TableRole role, int rows, const ModelLimits& limits) {
  using namespace port;
  using enum DType;
  const i64 samples = loops(role) ? rows : limits.samples();
  // For each token that it can choose.
  const auto each = [&](Shape shape = {}) {
    if (role == TableRole::verify) shape.insert(shape.begin(), limits.drafts + 1);
    shape.insert(shape.begin(), samples);
    return shape;
  };
  Ports ports{.inputs = {{kPenalties, f32, {samples, 3}},
                         {kTargets, i32, each()},
                         {kTopCounts, i32, each()}},
              .states = {{kMarks, f32, {limits.batch, choose::kMarkRows, limits.vocabulary}}},
              .outputs = {{kNext, i32, each()},
                          {kLogprobs, f32, each({logprobs::kMaxTop + 1})},
                          {kTopIds, i32, each({logprobs::kMaxTop})}}};
  std::vector<TensorInfo>& inputs = ports.inputs;
  for (const char* name : {kTemperature, kTopP, kMinP}) inputs.push_back({name, f32, {samples}});
  for (const char* name : {kTopK, kSeed, kSlots}) inputs.push_back({name, i32, {samples}});
  (role == TableRole::sampler ? inputs : ports.outputs)
      .push_back({kLogits, f32, each({limits.vocabulary})});
  const i64 table_pages = limits.table_pages();
  if (loops(role)) {
    for (const char* name : {kTokens, kPositions}) ports.states.push_back({name, i32, {rows}});
    inputs.insert(inputs.end(), {{kPages, i32, {rows, table_pages}},
                                 {kLastPositions, i32, {rows}},
                                 {kStopTokens, i32, {rows, advance::kMaxStopTokens}}});
    if (limits.window > 0) inputs.push_back({kWindowPages, i32, {rows, table_pages}});
    if (limits.state_slots > 0) inputs.push_back({kStateSlots, i32, {rows}});
    if (limits.watches(rows)) {
      ports.states.push_back({kHistory, i32, {rows, limits.context}});
      inputs.push_back({kLeastHits, i32, {1}});
    }
    ports.outputs.push_back({kGoesOn, i32, {1}});
    return ports;
  }
  inputs.push_back({kSamplePositions, i32, {samples}});
  if (role == TableRole::sampler) {
    inputs.push_back({kMask, i32, {samples, ceil_div(limits.vocabulary, 32)}});
    return ports;
  }
  inputs.insert(inputs.end(), {{kTokens, i32, {rows}},
                               {kPositions, i32, {limits.batch}},
                               {kRowStarts, i32, {limits.batch}},
                               {kPages, i32, {limits.batch, table_pages}},
                               {kSampleRows, i32, {samples}}});
  if (limits.window > 0) inputs.push_back({kWindowPages, i32, {limits.batch, table_pages}});
  if (limits.state_slots > 0)
    inputs.push_back({kStateSlots, i32, {limits.batch, 1 + 2 * delta::kMaxCopies}});
  return ports;
}

size_t Model::find_table(TableRole role, int rows) const {
  const auto unfitness = [&](const ModelTable& table) {
    return std::tuple(table.role != role, table.rows() < rows, std::abs(table.rows() - rows));
  };
  return std::ranges::min_element(tables, {}, unfitness) - tables.begin();
}

Plan Model::wrap(Model model) {
  const ModelLimits& limits = model.limits;
  const auto has = [&](TableRole role) {
    return std::ranges::count(model.tables, role, &ModelTable::role) > 0;
  };
  if (!has(TableRole::mixed) || !has(TableRole::sampler) || limits.drafts < 0 ||
      limits.drafts >= advance::kMaxRows || has(TableRole::verify) != (limits.drafts > 0) ||
      (limits.looks_up && limits.drafts < kLookupDrafts) ||
      model.tables[0].role != TableRole::decode || model.tables[0].rows() != limits.batch ||
      !within(limits.batch, kMaxSequences) || !within(limits.context, kMaxSize) ||
      (limits.state_slots != 0 &&
       (limits.state_slots <= limits.batch || limits.state_slots > kMaxSize)) ||
      !within(limits.pool_pages, kMaxSize / attention::kPageTokens)) {
    fail("the model's tables do not fit its limits");
  }
  if (limits.drafts > 0 && model.tables[model.find_table(TableRole::verify, limits.batch)].rows() !=
                               limits.drafting_batch())
    fail("the model has no table for all the drafts that its limits allow");
  const int chunk = model.tables[model.find_table(TableRole::mixed, INT32_MAX)].rows();
  if (limits.window < 0 || limits.window > limits.context ||
      limits.window_pages > limits.pool_pages ||
      limits.window_pages < std::min({window_span(limits.window, chunk), limits.pool_pages,
                                      ceil_div(limits.context, attention::kPageTokens)}))
    fail("the model's pages do not fit its window");
  for (const ModelTable& table : model.tables) check_ports(table, limits);
  Plan plan = model.tables[0].plan;
  plan.model_ = std::make_shared<Model>(std::move(model));
  return plan;
}

const Model& Model::of(const Plan& plan) {
  if (!plan.model_) fail("the plan is of a graph, not of a model: compile the checkpoint's folder");
  return *plan.model_;
}

}  // namespace mpk
