#include "runtime/serve/engine.h"

#include <algorithm>
#include <chrono>

#include "runtime/serve/rules.h"
#include "tasks/attention/paged/params.h"
#include "tasks/sampling/advance/params.h"

namespace mpk {
namespace {

/// Of a launch that keeps its logits.
constexpr int kMostKeptSteps = 8;

std::vector<int> chunk_rows_of(const Model& model) {
  std::vector<int> rows;
  for (const ModelTable& table : model.tables) {
    if (table.role == TableRole::mixed) rows.push_back(table.rows());
  }
  return rows;
}

Sampling sampling_of(const Sequence& sequence) {
  const Request& request = sequence.request;
  return {
      .temperature = request.temperature,
      .top_k = request.top_k,
      .top_p = request.top_p,
      .min_p = request.min_p,
      .seed = static_cast<u32>(request.seed) ^ static_cast<u32>(request.seed >> 32) * 0x9e3779b9U,
      .slot = needs_marks(request) ? sequence.slot : -1,
      .penalties = {request.repetition_penalty, request.presence_penalty,
                    request.frequency_penalty},
      .top_logprobs = request.logprobs.value_or(-1)};
}

std::exception_ptr no_choice(const Request& request) {
  return std::make_exception_ptr(RunError(
      std::string(needs_marks(request) || needs_mask(request)
                      ? "the request's settings forbid every token, or "
                      : "") +
      "the logits are NaN or infinite; a model that overflows in f16 may run with the dtype bf16"));
}

}  // namespace

Engine::Engine(const Plan& plan, const WeightSource& weights, const GeneratorOptions& options)
    : limits_(Model::of(plan).limits),
      runner_(plan, weights, options),
      scheduler_(Model::of(plan).limits, chunk_rows_of(Model::of(plan)),
                 Drafting(Model::of(plan))) {}

StepPart Engine::part_of(const Step::Part& part, const Step& step) {
  Sequence& sequence = *part.sequence;
  const size_t pages = limits_.window > 0 ? sequence.window_pages.size() : sequence.pages.size();
  StepPart result{.tokens = std::span(sequence.tokens).subspan(sequence.cached, part.rows),
                  .position = sequence.cached,
                  .pages = sequence.pages,
                  .window_pages = sequence.window_pages,
                  .samples = std::vector<Sampling>(loops(step.role) ? 1 : part.samples()),
                  .last_position = std::min(sequence.cached + sequence.left,
                                            static_cast<int>(pages) * attention::kPageTokens) -
                                   1,
                  .stop_tokens = sequence.request.stop_tokens,
                  .state_slot = sequence.state_slot,
                  .copies = sequence.saves};
  if (sequence.source) result.copies.push_back(*sequence.source);
  if (step.least_hits <= std::ssize(step.parts)) result.history = sequence.tokens;
  int next = sequence.cached + part.rows - static_cast<int>(result.samples.size());
  for (Sampling& sample : result.samples) {
    ++next;
    if (next < sequence.prompt_end && next > std::ssize(sequence.prompt_logprobs))
      sample = {.top_logprobs = sequence.request.prompt_logprobs.value_or(-1),
                .target = sequence.tokens[next]};
  }
  if (!part.chooses()) return result;
  if (!needs_mask(sequence.request)) result.samples.back() = sampling_of(sequence);
  if (needs_marks(sequence.request) && sequence.marked != sequence.length())
    runner_.set_marks(sequence.slot, make_marks(sequence, limits_.vocabulary));
  return result;
}

void Engine::run(const Step& step, const OnToken& on_token) {
  const auto start = std::chrono::steady_clock::now();
  std::vector<StepPart> parts;
  std::vector<Chooser> choosers;
  std::vector<Step::Part> others;
  int steps = std::min(step.steps, Runner::kMostSteps);
  bool keeps_logits = false;
  const int rows = step.role == TableRole::verify ? limits_.drafts + 1 : 1;
  for (int samples = 0; const Step::Part& part : step.parts) {
    const Request& request = part.sequence->request;
    samples += static_cast<int>(parts.emplace_back(part_of(part, step)).samples.size());
    if (!part.chooses()) {
      others.push_back(part);
      continue;
    }
    choosers.push_back({part.sequence, (samples - 1) * rows, needs_mask(request), rows});
    keeps_logits |= request.keep_logits;
    steps = std::min({steps, needs_mask(request) ? 1 : tokens_under_marks(*part.sequence),
                      request.keep_logits ? kMostKeptSteps : steps});
  }
  try {
    runner_.launch(step.role, step.table_rows, parts, {steps, keeps_logits, step.least_hits});
    choose_masked(choosers);
    receive_scores(step, parts);
    bool goes_on = true;
    for (int s = 0; s < steps && goes_on; ++s) {
      for (const Chooser& chooser : choosers)
        goes_on = goes_on && receive_tokens(chooser, s, on_token);
    }
    runner_.finish();
  } catch (...) {
    // Tokens that the device chose and counted, but that were not accepted, are chosen again.
    for (const Chooser& chooser : choosers) chooser.sequence->marked = -1;
    for (const Step::Part& part : step.parts) lose_state(*part.sequence);
    runner_.finish();
    throw;
  }
  for (const Chooser& chooser : choosers) {
    if (chooser.sequence->cancelled || chooser.sequence->error) lose_state(*chooser.sequence);
  }
  for (const Step::Part& part : others) {
    part.sequence->cached += part.rows;
    ++part.sequence->passes.steps;
  }
  if (step.role == TableRole::mixed)
    scheduler_.note_duration(
        step, std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
                  .count());
}

/// The device may have run on past the tokens that the sequence has, and recurrent state cannot go
/// back. Only a sequence that reserves its pages can go on after such a step.
void Engine::lose_state(Sequence& sequence) const {
  if (limits_.state_slots > 0 && sequence.reserves) sequence.cached = 0;
}

/// The host works the masks out while the device runs the step.
void Engine::choose_masked(std::span<const Chooser> choosers) {
  std::vector<MaskedSample> samples;
  for (const auto& [sequence, sample, masked, rows] : choosers) {
    if (!masked) continue;
    try {
      fill_mask(*sequence, runner_.mask(sample));
      samples.push_back({sample, sequence->length() - 1, sampling_of(*sequence)});
    } catch (const std::exception&) {
      sequence->end_with(std::current_exception());
    }
  }
  if (!samples.empty()) runner_.launch_masked(samples);
}

void Engine::receive_scores(const Step& step, std::span<const StepPart> parts) {
  int sample = -1;
  for (size_t i = 0; i < parts.size(); ++i) {
    for (const Sampling& sampling : parts[i].samples) {
      ++sample;
      if (sampling.target < 0 || sampling.top_logprobs < 0) continue;
      std::optional<Logprobs> scores = runner_.await_logprobs(0, sample, sampling.top_logprobs);
      if (!scores) return;
      scores->token = sampling.target;
      step.parts[i].sequence->prompt_logprobs.push_back(std::move(*scores));
    }
  }
}

bool Engine::receive_tokens(const Chooser& chooser, int step, const OnToken& on_token) {
  Sequence& sequence = *chooser.sequence;
  if (!sequence.is_replying() && scheduler_.has_waiting()) runner_.interrupt();
  for (int row = 0; row < chooser.rows && sequence.is_replying(); ++row) {
    const std::optional<int> id =
        runner_.await_token(chooser.masked ? Runner::kMaskedStep : step, chooser.sample + row);
    if (!id) return false;
    if (*id == advance::kNoToken) {
      if (row == 0) runner_.interrupt();  // Its pages have run out.
      break;
    }
    if (*id < 0) sequence.end_with(no_choice(sequence.request));
    if (sequence.is_replying() && !pass_on(chooser, step, row, *id, on_token)) return false;
  }
  return true;
}

bool Engine::pass_on(const Chooser& chooser, int step, int row, int id, const OnToken& on_token) {
  Sequence& sequence = *chooser.sequence;
  const Request& request = sequence.request;
  const int sample = chooser.sample + row;
  std::optional<Logprobs> logprobs;
  if (request.logprobs) {
    logprobs = runner_.await_logprobs(chooser.masked ? Runner::kMaskedStep : step, sample,
                                      *request.logprobs);
    if (!logprobs) return false;
    logprobs->token = id;
  }
  const std::vector<float> logits =
      request.keep_logits ? runner_.logits(step, sample) : std::vector<float>();
  if (row == 0) {
    sequence.anchor = sequence.length() - 1;
    ++sequence.passes.steps;
    sequence.passes.drafted += chooser.rows - 1;
  } else {
    sequence.count_accepted();
  }
  sequence.marked = tokens_under_marks(sequence) > 1 ? sequence.length() + 1 : -1;
  on_token(sequence, {0, id, sequence.accept(id), logits, logprobs ? &*logprobs : nullptr});
  return true;
}

}  // namespace mpk
