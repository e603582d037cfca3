#include "runtime/serve/engine.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>

#include "runtime/device/gpu.h"
#include "runtime/io/fail.h"

namespace mpk {
namespace {

/// No step of a loop, and no chunk of prefill, starts after this time. It is far below the two
/// seconds of a desktop's watchdog, and far above the cost of a launch.
constexpr std::chrono::milliseconds kSlice{50};
/// Of a launch that keeps its logits.
constexpr int kMostKeptSteps = 8;

}  // namespace

Engine::Engine(const Plan& plan, const WeightSource& weights, std::vector<int> stop_tokens,
               const GeneratorOptions& options)
    : model_(Model::of(plan)), sequences_(model_.limits, std::move(stop_tokens)) {
  const Device device = resolve(options.device);
  std::vector<const PlanData*> plans;
  double activations = 0;
  for (const ModelTable& each : model_.tables) {
    const Table& table = plans.emplace_back(&PlanData::of(each.plan))->table;
    activations += table.bytes_of(Buffer::workspace) + table.bytes_of(Buffer::output) +
                   static_cast<double>(table.tasks.size() * sizeof(Descriptor));
  }
  const auto store = std::make_shared<Store>(plans);
  const double weight_bytes = store->bytes_of(Buffer::weight);
  const double cache_bytes = store->bytes_of(Buffer::state);
  check_room(device, weight_bytes + cache_bytes + activations,
             fmt::format("the model, with {} of weights and {} of KV cache,",
                         byte_count(weight_bytes), byte_count(cache_bytes)));
  const auto report = [&](double done) {
    if (!options.progress) return;
    options.progress({static_cast<size_t>(weight_bytes), static_cast<size_t>(cache_bytes),
                      static_cast<size_t>(activations), done});
  };
  report(0);
  store->allocate(device);
  for (const ModelTable& table : model_.tables)
    runners_.emplace_back(table, device, options.stream, store);

  size_t total = 0;
  for (const TensorInfo& weight : plan.weights()) total += weight.bytes();
  size_t loaded = 0;
  for (const TensorInfo& weight : plan.weights()) {
    runners_[0].session().bind(Buffer::weight, weight, weights(weight).data.get(), options.stream);
    loaded += weight.bytes();
    report(static_cast<double>(loaded) / static_cast<double>(total));
  }
}

StepPart Engine::part_of(const Sequence& sequence, int rows) const {
  const Request& request = sequence.request;
  StepPart part{.tokens = std::span(sequence.tokens).subspan(sequence.cached, rows),
                .position = sequence.cached,
                .pages = sequence.pages,
                .last_position = sequence.cached + sequence.left - 1};
  if (request.stop_at_eos) part.stop_tokens = sequences_.stop_tokens();
  if (rows == sequence.uncached()) {
    part.sampling = {
        request.temperature, request.top_k, request.top_p,
        static_cast<u32>(request.seed) ^ static_cast<u32>(request.seed >> 32) * 0x9e3779b9U};
  }
  return part;
}

bool Engine::run(const OnToken& on_token) {
  prefill(on_token);
  std::vector<Sequence*> rows = sequences_.replying();
  std::erase_if(rows, [](const Sequence* sequence) { return sequence->uncached() > 1; });
  std::vector<StepPart> parts;
  parts.reserve(rows.size());
  for (const Sequence* sequence : rows) parts.push_back(part_of(*sequence, 1));
  // The table follows from the number of open sequences, which only the caller changes. Tables
  // round differently, so the number that are replying would let one's EOS move another's logits.
  const size_t table = model_.find_table(TableRole::decode, sequences_.open_count());
  if (!rows.empty()) launch(table, parts, rows, Runner::kMostSteps, on_token);
  return !sequences_.replying().empty();
}

void Engine::prefill(const OnToken& on_token) {
  const auto end = std::chrono::steady_clock::now() + kSlice;
  const size_t longest = model_.find_table(TableRole::mixed, INT32_MAX);
  for (Sequence* sequence : sequences_.replying()) {
    while (sequence->uncached() > 1 && sequences_.is_replying(*sequence)) {
      const int tokens = sequence->uncached();
      const bool mostly_fills = 4 * tokens > 3 * model_.tables[longest].rows();
      const size_t table = mostly_fills ? longest : model_.find_table(TableRole::mixed, 1);
      const int rows = std::min(tokens, model_.tables[table].rows());
      const std::array parts{part_of(*sequence, rows)};
      const bool ends = rows == tokens;
      launch(table, parts, std::vector(ends ? 1 : 0, sequence), 1, on_token);
      if (!ends) sequence->cached += rows;
      if (std::chrono::steady_clock::now() > end) return;
    }
  }
}

void Engine::launch(size_t table, std::span<const StepPart> parts,
                    const std::vector<Sequence*>& choosers, int steps, const OnToken& on_token) {
  const bool keeps =
      std::ranges::any_of(choosers, [](const Sequence* s) { return s->request.keep_logits; });
  if (keeps) steps = std::min(steps, kMostKeptSteps);
  Runner& runner = runners_[table];
  runner.launch(parts, {steps, kSlice.count(), keeps});
  latest_ = &runner.session();
  // Tokens that the device chose but that were not accepted are chosen again by the next launch.
  std::vector<int> failed;
  try {
    failed = receive(runner, choosers, steps, on_token);
  } catch (...) {
    runner.finish();
    throw;
  }
  runner.finish();
  if (!failed.empty()) {
    fail<RunError>(
        "the logits of sequence {} are NaN or infinite, so its reply has ended; a model that "
        "overflows in f16 may run with the dtype bf16",
        fmt::join(failed, " and of sequence "));
  }
}

std::vector<int> Engine::receive(Runner& runner, const std::vector<Sequence*>& choosers, int steps,
                                 const OnToken& on_token) {
  std::vector<int> failed;
  for (int step = 0; step < steps; ++step) {
    for (int sample = 0; sample < std::ssize(choosers); ++sample) {
      Sequence& sequence = *choosers[sample];
      if (!sequences_.is_replying(sequence)) continue;
      const std::optional<int> id = runner.await_token(step, sample);
      if (!id) return failed;
      if (!sequences_.is_replying(sequence)) continue;
      if (*id < 0) {
        sequences_.end_reply(sequence);
        failed.push_back(sequence.number);
        continue;
      }
      const std::vector<float> logits =
          sequence.request.keep_logits ? runner.logits(step, sample) : std::vector<float>();
      on_token({sequence.number, *id, sequences_.accept(sequence, *id), logits});
    }
  }
  return failed;
}

}  // namespace mpk
