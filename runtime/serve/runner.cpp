#include "runtime/serve/runner.h"

#include <algorithm>
#include <climits>
#include <thread>
#include <utility>

#include "tasks/sampling/advance/params.h"

namespace mpk {
namespace {

constexpr int kNotYet = INT_MIN;
/// Where the tokens start in the mailbox, a cache line after the interrupt.
constexpr int kFirstToken = sizeof(Counter) / sizeof(int);

enum RunnerOutput { kLogitsOutput, kNextOutput, kFlagOutput };

}  // namespace

Runner::Runner(const ModelTable& table, Device device, Stream stream,
               const std::shared_ptr<Store>& store)
    : session_(table.plan, {.device = device}, store),
      stream_(stream),
      decodes_(table.role == TableRole::decode),
      logits_info_(table.plan.outputs()[kLogitsOutput]),
      sequences_(static_cast<int>(rows_of(logits_info_))) {
  const PlanData& plan = session_.plan();
  size_t end = 0;
  const auto add = [&](const TensorInfo& tensor) {
    offsets_[tensor.name] = std::exchange(end, end + round_up(tensor.bytes(), sizeof(Counter)));
  };
  for (const TensorInfo& input : plan.inputs) {
    add(input);
    if (input.name == port::kPages) table_pages_ = input.shape.back();
  }
  input_bytes_ = end;
  for (const TensorInfo& state : plan.states) {
    if (state.name != port::kTokens && state.name != port::kPositions) continue;
    add(state);
    states_.emplace_back(state, session_.locate_state(state.name));
  }
  staging_ = Memory::shared_with(device, end);
  inputs_ = Memory(device, input_bytes_);
  for (const TensorInfo& input : plan.inputs)
    session_.bind(Buffer::input, input, inputs_.data() + offsets_[input.name]);

  mailbox_ = Memory::shared_with(device, sizeof(int) * (kFirstToken + kMostSteps * sequences_));
  session_.bind(Buffer::output, plan.outputs[kNextOutput],
                mailbox_.data() + sizeof(int) * kFirstToken);
  reserve_logits(1);
  if (!decodes_) return;
  flag_ = Memory(device, sizeof(int));
  session_.bind(Buffer::output, plan.outputs[kFlagOutput], flag_.data());
}

void Runner::reserve_logits(int steps) {
  const size_t bytes = round_up(logits_info_.bytes(), 16) * steps;
  if (logits_.size() >= bytes) return;
  logits_ = Memory(session_.device(), bytes);
  session_.bind(Buffer::output, logits_info_, logits_.data());
}

void Runner::write_sample(int sample, const StepPart& part, int end_row) {
  const Sampling sampling = part.sampling.value_or(Sampling{});
  staged<float>(port::kTemperature)[sample] = sampling.temperature;
  staged<int>(port::kTopK)[sample] = sampling.top_k;
  staged<float>(port::kTopP)[sample] = sampling.top_p;
  staged<u32>(port::kSeed)[sample] = sampling.seed;
  if (decodes_) {
    staged<int>(port::kLastPositions)[sample] = part.last_position;
    int* stops = staged<int>(port::kStopTokens) + i64{sample} * advance::kMaxStopTokens;
    std::fill(std::ranges::copy(part.stop_tokens, stops).out, stops + advance::kMaxStopTokens, -1);
  } else {
    staged<int>(port::kSampleRows)[sample] = end_row - 1;
    staged<int>(port::kSamplePositions)[sample] =
        part.position + static_cast<int>(part.tokens.size()) - 1;
  }
}

LiveItems Runner::write(std::span<const StepPart> parts) {
  int rows = 0;
  int samples = 0;
  for (int s = 0; s < sequences_; ++s) {
    if (!decodes_) staged<int>(port::kRowStarts)[s] = rows;
    if (s >= std::ssize(parts)) continue;
    const StepPart& part = parts[s];
    std::ranges::copy(part.tokens, staged<int>(port::kTokens) + rows);
    rows += static_cast<int>(part.tokens.size());
    staged<int>(port::kPositions)[s] = part.position;
    std::ranges::copy(part.pages, staged<int>(port::kPages) + s * table_pages_);
    if (part.sampling) write_sample(samples++, part, rows);
  }
  return {{rows, decodes_ ? 0 : samples}};
}

void Runner::upload() {
  queue_copy(session_.device(), inputs_.data(), staging_.data(), input_bytes_, stream_);
  for (const auto& [state, address] : states_)
    queue_copy(session_.device(), address, staged<char>(state.name.c_str()), state.bytes(),
               stream_);
}

void Runner::launch(std::span<const StepPart> parts, const LaunchLimits& limits) {
  const auto moving = [&](RunnerOutput output, size_t bytes) {
    return MovingOutput{static_cast<u32>(session_.binding_of(Buffer::output, output)),
                        static_cast<u32>(bytes)};
  };
  Loop loop{.steps = limits.steps,
            .slice_ms = limits.slice_ms,
            .interrupted = mail(),
            .moving = {moving(kNextOutput, sizeof(int) * sequences_)}};
  if (limits.keeps_logits) {
    reserve_logits(limits.steps);
    loop.moving[1] = moving(kLogitsOutput, round_up(logits_info_.bytes(), 16));
  }
  mail()[0] = 0;
  for (int i = 0; i < limits.steps * sequences_; ++i) mail()[kFirstToken + i] = kNotYet;
  const LiveItems live = write(parts);
  upload();
  session_.run(stream_, live, loop);
}

std::optional<int> Runner::await_token(int step, int sample) {
  const volatile int& slot = mail()[kFirstToken + step * sequences_ + sample];
  while (slot == kNotYet && session_.is_running(stream_)) std::this_thread::yield();
  const int token = slot;
  if (token == kNotYet || session_.faulted()) return std::nullopt;
  return token;
}

std::vector<float> Runner::logits(int step, int sample) const {
  std::vector<float> values(columns_of(logits_info_));
  const i64 bytes = row_bytes(logits_info_);
  copy_bytes(session_.device(), values.data(),
             logits_.data() + step * round_up(logits_info_.bytes(), 16) + sample * bytes, bytes,
             stream_);
  return values;
}

void Runner::finish() {
  mail()[0] = 1;
  session_.synchronize(stream_);
}

}  // namespace mpk
