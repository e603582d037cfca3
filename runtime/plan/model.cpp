#include "runtime/plan/model.h"

#include <algorithm>

#include "runtime/io/fail.h"
#include "runtime/io/tensor.h"
#include "tasks/attention/paged/params.h"
#include "tasks/sampling/advance/params.h"
#include "tasks/task_type.h"

namespace mpk {
namespace {

void check_ports(const ModelTable& table, const ModelLimits& limits) {
  using namespace port;
  using enum DType;
  const PlanData& plan = PlanData::of(table.plan);
  const bool decodes = table.role == TableRole::decode;
  const i64 rows = table.rows();
  const i64 sequences = decodes ? rows : limits.batch;
  std::vector<TensorInfo> inputs{
      {kPages, i32, {sequences, ceil_div(limits.context, attention::kPageTokens)}},
      {kTemperature, f32, {sequences}},
      {kTopK, i32, {sequences}},
      {kTopP, f32, {sequences}},
      {kSeed, i32, {sequences}}};
  std::vector<TensorInfo> outputs{{kLogits, f32, {sequences, limits.vocabulary}},
                                  {kNext, i32, {sequences}}};
  std::vector<TensorInfo> states;
  (decodes ? states : inputs).push_back({kTokens, i32, {rows}});
  (decodes ? states : inputs).push_back({kPositions, i32, {sequences}});
  if (decodes) {
    inputs.push_back({kLastPositions, i32, {sequences}});
    inputs.push_back({kStopTokens, i32, {sequences, advance::kMaxStopTokens}});
    outputs.push_back({kGoesOn, i32, {1}});
  } else {
    for (const char* name : {kRowStarts, kSampleRows, kSamplePositions})
      inputs.push_back({name, i32, {sequences}});
  }
  const auto is_state = [&](const TensorInfo& tensor) {
    return std::ranges::count(plan.states, tensor) > 0;
  };
  if (!std::ranges::is_permutation(plan.inputs, inputs) || plan.outputs != outputs ||
      !std::ranges::all_of(states, is_state) || sequences > limits.batch ||
      decodes != (plan.config.loops != 0)) {
    fail("a table's inputs and outputs are not those of a model");
  }
}

}  // namespace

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
  if (!has(TableRole::mixed) || model.tables[0].role != TableRole::decode ||
      model.tables[0].rows() != limits.batch || !within(limits.batch, kMaxSequences) ||
      !within(limits.context, kMaxSize) ||
      !within(limits.pool_pages, kMaxSize / attention::kPageTokens)) {
    fail("the model's tables do not fit its limits");
  }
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
