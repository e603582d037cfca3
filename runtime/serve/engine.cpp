#include "runtime/serve/engine.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "runtime/device/gpu.h"
#include "runtime/io/fail.h"

namespace mpk {
namespace {

/// No step of a loop, and no chunk of prefill, starts after this time. It is far below the two
/// seconds of a desktop's watchdog, and far above the cost of a launch.
constexpr std::chrono::milliseconds kSlice{50};
constexpr int kMostSteps = 256;
/// Of a launch that keeps its logits.
constexpr int kMostKeptSteps = 8;

std::vector<Plan> all_plans(const Plan& plan) {
  std::vector<Plan> plans = PlanData::of(plan).companions;
  plans.push_back(plan);
  return plans;
}

}  // namespace

Engine::Engine(const Plan& plan, const WeightSource& weights, std::vector<int> stop_tokens,
               const GeneratorOptions& options)
    : device_(resolve(options.device)),
      stream_(options.stream),
      sequences_(read_model_limits(PlanData::of(plan)), std::move(stop_tokens)) {
  std::vector<const PlanData*> plans;
  double activations = 0;
  for (const Plan& each : all_plans(plan)) {
    const Table& table = plans.emplace_back(&PlanData::of(each))->table;
    activations += table.bytes_of(Buffer::workspace) + table.bytes_of(Buffer::output) +
                   static_cast<double>(table.tasks.size() * sizeof(Descriptor));
  }
  const auto store = std::make_shared<Store>(plans);
  const double weight_bytes = store->bytes_of(Buffer::weight);
  const double cache_bytes = store->bytes_of(Buffer::state);
  check_room(device_, weight_bytes + cache_bytes + activations,
             fmt::format("the model, with {} of weights and {} of KV cache,",
                         byte_count(weight_bytes), byte_count(cache_bytes)));
  const auto report = [&](double done) {
    if (!options.progress) return;
    options.progress({static_cast<size_t>(weight_bytes), static_cast<size_t>(cache_bytes),
                      static_cast<size_t>(activations), done});
  };
  report(0);
  store->allocate(device_);
  for (const Plan& each : all_plans(plan)) runners_.emplace_back(each, device_, store);
  mailbox_ =
      Memory::shared_with(device_, sizeof(Counter) + sizeof(int) * kMostSteps * kMaxLoopRows);

  size_t total = 0;
  for (const TensorInfo& weight : plan.weights()) total += weight.bytes();
  size_t loaded = 0;
  for (const TensorInfo& weight : plan.weights()) {
    runners_.back().session.bind(Buffer::weight, weight, weights(weight).data.get(), stream_);
    loaded += weight.bytes();
    report(static_cast<double>(loaded) / static_cast<double>(total));
  }
}

/// The smallest with room for this many rows.
Engine::Runner& Engine::find_runner(Duty duty, int rows) {
  return *std::ranges::min_element(runners_, {}, [&](const Runner& runner) {
    const PlanData& plan = runner.session.plan();
    return std::pair(duty_of(plan) != duty || plan.batch < rows, plan.batch);
  });
}

/// It follows from the number of open sequences, which only the caller changes. Plans round
/// differently, so the number that are replying would let one's EOS move another's logits.
Engine::Runner& Engine::find_decoder() {
  return find_runner(Duty::decode, sequences_.open_count());
}

/// The longest chunk that the tokens mostly fill, or else the shortest.
Engine::Runner& Engine::find_prefiller(int tokens) {
  return *std::ranges::min_element(runners_, {}, [&](const Runner& runner) {
    const PlanData& plan = runner.session.plan();
    return std::pair(duty_of(plan) != Duty::prefill,
                     4 * tokens > 3 * plan.batch ? -plan.batch : plan.batch);
  });
}

bool Engine::run(const OnToken& on_token) {
  prefill(on_token);
  std::vector<Sequence*> rows = sequences_.replying();
  std::erase_if(rows, [](const Sequence* sequence) { return sequence->uncached() > 1; });
  if (!rows.empty()) decode(find_decoder(), std::move(rows), kMostSteps, on_token);
  return !sequences_.replying().empty();
}

void Engine::prefill(const OnToken& on_token) {
  const auto end = std::chrono::steady_clock::now() + kSlice;
  for (Sequence* sequence : sequences_.replying()) {
    while (sequence->uncached() > 1 && sequences_.is_replying(*sequence)) {
      Runner& runner = find_prefiller(sequence->uncached());
      const int count = std::min(sequence->uncached(), runner.session.plan().batch);
      runner.feed.set_prefill(*sequence, count);
      runner.feed.upload(stream_);
      runner.session.run(stream_, count);
      runner.session.synchronize(stream_);
      sequence->cached += count;
      if (sequence->uncached() == 0) {
        // The last token counts once its successor is accepted, as in a step of decoding.
        --sequence->cached;
        Runner& head = find_runner(Duty::head, 1);
        head.feed.take_hidden(runner.feed, count - 1, stream_);
        decode(head, {sequence}, 1, on_token);
      }
      if (std::chrono::steady_clock::now() > end) return;
    }
  }
}

void Engine::decode(Runner& runner, std::vector<Sequence*> rows, int steps,
                    const OnToken& on_token) {
  const bool keeps =
      std::ranges::any_of(rows, [](const Sequence* s) { return s->request.keep_logits; });
  const int count = static_cast<int>(rows.size());
  if (keeps) steps = std::min(steps, kMostKeptSteps);
  Flight flight{runner, std::move(rows), runner.feed.make_loop(keeps ? steps : 0)};
  Loop& loop = flight.loop;
  loop.steps = steps;
  loop.slice_ms = kSlice.count();
  loop.interrupted = &interrupted();
  loop.outbox = reinterpret_cast<int*>(mailbox_.data() + sizeof(Counter));
  loop.stop_count = static_cast<int>(sequences_.stop_tokens().size());
  std::ranges::copy(sequences_.stop_tokens(), loop.stop_tokens);
  interrupted() = 0;
  std::fill_n(loop.outbox, loop.steps * count, kNoToken);
  for (int row = 0; row < count; ++row) runner.feed.set_row(row, *flight.rows[row]);
  runner.feed.upload(stream_);
  runner.session.run(stream_, count, loop);
  latest_ = &runner.session;
  // Tokens that the device chose but that were not accepted are chosen again by the next launch.
  const auto land = [&] {
    interrupted() = 1;
    runner.session.synchronize(stream_);
  };
  try {
    receive(flight, on_token);
  } catch (...) {
    land();
    throw;
  }
  land();
  if (!flight.failed.empty()) {
    fail<RunError>(
        "the logits of sequence {} are NaN or infinite, so its reply has ended; a model that "
        "overflows in f16 may run with the dtype bf16",
        fmt::join(flight.failed, " and of sequence "));
  }
}

void Engine::receive(Flight& flight, const OnToken& on_token) {
  for (int step = 0; step < flight.loop.steps; ++step) {
    for (int row = 0; row < std::ssize(flight.rows); ++row) {
      Sequence& sequence = *flight.rows[row];
      if (!sequences_.is_replying(sequence)) continue;
      const int id = await_token(flight, step, row);
      if (id == kNoToken) return;
      if (!sequences_.is_replying(sequence)) continue;
      if (id < 0) {
        sequences_.end_reply(sequence);
        flight.failed.push_back(sequence.number);
        continue;
      }
      const std::vector<float> logits = sequence.request.keep_logits
                                            ? flight.runner.feed.logits(step, row, stream_)
                                            : std::vector<float>();
      on_token({sequence.number, id, sequences_.accept(sequence, id), logits});
    }
  }
}

int Engine::await_token(Flight& flight, int step, int row) {
  const volatile int& slot = flight.loop.outbox[step * std::ssize(flight.rows) + row];
  while (slot == kNoToken && flight.runner.session.is_running(stream_)) std::this_thread::yield();
  return slot;
}

}  // namespace mpk
