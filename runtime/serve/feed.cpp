#include "runtime/serve/feed.h"

#include <algorithm>

#include "runtime/io/fail.h"
#include "tasks/attention/paged/params.h"

namespace mpk {
namespace {

using attention::kPageTokens;

constexpr int kLogits = 0;  ///< Among the outputs.

void check_interface(const PlanData& plan, const ModelLimits& limits, const TensorInfo& hidden) {
  const i64 rows = plan.batch;
  const i64 sequences = plan.config.loops ? rows : 1;
  using enum DType;
  std::vector<TensorInfo> inputs{{"pages", i32, {sequences, ceil_div(limits.context, kPageTokens)}},
                                 {"positions", i32, {sequences}},
                                 {"seed", i32, {sequences}},
                                 {"temperature", f32, {sequences}},
                                 {"tokens", i32, {rows}},
                                 {"top_k", i32, {sequences}},
                                 {"top_p", f32, {sequences}}};
  std::vector<TensorInfo> outputs{{"logits", f32, {rows, limits.vocabulary}},
                                  {"next", i32, {rows}}};
  const TensorInfo own_hidden{kHiddenName, hidden.dtype, {rows, hidden.shape.back()}};
  if (duty_of(plan) == Duty::prefill) outputs = {own_hidden};
  if (duty_of(plan) == Duty::head) inputs.push_back(own_hidden);
  if (plan.inputs != inputs || plan.outputs != outputs ||
      (plan.config.loops && rows > kMaxLoopRows)) {
    fail("the plan's inputs and outputs are not those of a model");
  }
}

}  // namespace

Duty duty_of(const PlanData& plan) {
  if (!plan.config.loops) return Duty::prefill;
  return !plan.inputs.empty() && plan.inputs.back().name == kHiddenName ? Duty::head : Duty::decode;
}

ModelLimits read_model_limits(const PlanData& plan) {
  const auto find = [&](Duty duty) {
    const auto found = std::ranges::find(
        plan.companions, duty, [](const Plan& other) { return duty_of(PlanData::of(other)); });
    if (duty_of(plan) != Duty::decode || found == plan.companions.end()) {
      fail("the plan is of a graph, not of a model: compile the checkpoint's folder");
    }
    return *found;
  };
  find(Duty::prefill);
  const TensorInfo hidden = find(Duty::head).inputs().back();
  const auto dim = [&](const char* name) {
    return static_cast<int>(
        std::clamp<i64>(plan.dims.contains(name) ? plan.dims.at(name) : 1, 1, kMaxSize));
  };
  const ModelLimits limits{plan.batch, dim("context"), ceil_div(dim("cache"), kPageTokens),
                           dim("vocab")};
  check_interface(plan, limits, hidden);
  for (const Plan& companion : plan.companions)
    check_interface(PlanData::of(companion), limits, hidden);
  return limits;
}

Feed::Feed(Session& session) : session_(session) {
  const PlanData& plan = session.plan();
  size_t end = 0;
  const auto add = [&](const std::string& name, size_t bytes) {
    offsets_[name] = end;
    end += round_up(bytes, sizeof(Counter));
  };
  for (const TensorInfo& input : plan.inputs) {
    if (input.name != kHiddenName) add(input.name, input.bytes());
    if (input.name == "pages") table_pages_ = input.shape.back();
  }
  add("next", plan.batch * sizeof(int));
  add("ends", plan.batch * sizeof(RowEnd));
  add("arrivals", sizeof(Counter));
  add("decisions", sizeof(Counter));
  host_.resize(end);
  device_ = Memory(session.device(), end);
  const auto place = [&](const TensorInfo& tensor) {
    if (tensor.name != kHiddenName) return device<char>(tensor.name);
    hidden_ = Memory(session.device(), tensor.bytes());
    return hidden_.data();
  };
  for (const TensorInfo& input : plan.inputs) session.bind(Buffer::input, input, place(input));
  session.bind(Buffer::output, plan.outputs.back(), place(plan.outputs.back()));
}

void Feed::set_sequence(int row, const Sequence& sequence) {
  host<int>("positions")[row] = sequence.cached;
  std::ranges::copy(sequence.pages, host<int>("pages") + row * table_pages_);
}

void Feed::set_prefill(const Sequence& sequence, int count) {
  set_sequence(0, sequence);
  std::copy_n(sequence.tokens.begin() + sequence.cached, count, host<int>("tokens"));
}

void Feed::set_row(int row, const Sequence& sequence) {
  const Request& request = sequence.request;
  set_sequence(row, sequence);
  host<int>("tokens")[row] = sequence.tokens.back();
  host<float>("temperature")[row] = request.temperature;
  host<int>("top_k")[row] = request.top_k;
  host<float>("top_p")[row] = request.top_p;
  host<u32>("seed")[row] =
      static_cast<u32>(request.seed) ^ static_cast<u32>(request.seed >> 32) * 0x9e3779b9U;
  host<RowEnd>("ends")[row] = {sequence.cached + sequence.left - 1, request.stop_at_eos};
}

void Feed::upload(Stream stream) {
  copy_bytes(session_.device(), device_.data(), host_.data(), host_.size(), stream);
}

void Feed::take_hidden(const Feed& prefill, int row, Stream stream) {
  const i64 bytes = row_bytes(session_.plan().inputs.back());
  copy_bytes(session_.device(), hidden_.data(), prefill.hidden_.data() + row * bytes, bytes,
             stream);
}

Loop Feed::make_loop(int kept_steps) {
  const TensorInfo& logits = session_.plan().outputs[kLogits];
  const size_t step_bytes = round_up(logits.bytes(), 16);
  if (const size_t bytes = step_bytes * std::max(kept_steps, 1); logits_.size() < bytes) {
    logits_ = Memory(session_.device(), bytes);
    session_.bind(Buffer::output, logits, logits_.data());
  }
  return {.tokens = device<int>("tokens"),
          .positions = device<int>("positions"),
          .chosen = device<int>("next"),
          .ends = device<RowEnd>("ends"),
          .arrivals = device<Counter>("arrivals"),
          .decisions = device<Counter>("decisions"),
          .kept_bytes = kept_steps > 0 ? step_bytes : 0,
          .kept_binding = static_cast<u32>(session_.binding_of(Buffer::output, kLogits))};
}

std::vector<float> Feed::logits(int step, int row, Stream stream) const {
  const TensorInfo& logits = session_.plan().outputs[kLogits];
  std::vector<float> values(columns_of(logits));
  copy_bytes(session_.device(), values.data(),
             logits_.data() + step * round_up(logits.bytes(), 16) + row * row_bytes(logits),
             row_bytes(logits), stream);
  return values;
}

}  // namespace mpk
