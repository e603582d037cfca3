// The scheduler alone, against a pretended device.
#include "runtime/serve/scheduler.h"

#include <algorithm>
#include <random>
#include <set>

#include "tasks/attention/paged/params.h"
#include "tests/support/catch.h"

namespace mpk::test {
namespace {

using attention::kPageTokens;

u64 mix(u64 history, int token) { return (history + token + 1) * 0x9e3779b97f4a7c15U >> 7; }
u64 start_of(const ServiceRequest& request) { return request.cache_salt.size(); }
int token_after(u64 history) { return static_cast<int>(history % 1000); }

/// The prompt and its whole reply.
std::vector<int> expected_tokens(const ServiceRequest& request, int length) {
  std::vector<int> tokens = request.prompt;
  u64 history = start_of(request);
  for (int i = 0; i + 1 < length; ++i) {
    history = mix(history, tokens[i]);
    if (i + 1 == std::ssize(tokens)) tokens.push_back(token_after(history));
  }
  return tokens;
}

/// Its cache holds a hash of each token's history and salt, so a wrong page changes the reply.
struct Simulation {
  explicit Simulation(const ModelLimits& own_limits) : limits(own_limits) {}

  Scheduler::Shared add(const ServiceRequest& request) {
    auto sequence = std::make_shared<Sequence>();
    sequence->decode_rows = request.repeatable ? limits.batch : 0;
    sequence->begin(request, limits.context);
    scheduler.add(sequence);
    return sequence;
  }

  /// Returns the history of the last row.
  u64 compute(const Sequence& sequence, int rows) {
    const auto entry = [&](int position) -> u64& {
      return cache.at(sequence.pages.at(position / kPageTokens) * kPageTokens +
                      position % kPageTokens);
    };
    u64 history = start_of(sequence.request);
    for (int position = 0; position < sequence.cached + rows; ++position) {
      history = mix(history, sequence.tokens.at(position));
      if (position >= sequence.cached) entry(position) = history;
      stale += entry(position) != history ? 1 : 0;
      if (limits.window == 0 || position <= sequence.cached - limits.window) continue;
      u64& recent = windows.at(sequence.window_pages.at(position / kPageTokens) * kPageTokens +
                               position % kPageTokens);
      if (position >= sequence.cached) recent = history;
      stale += recent != history ? 1 : 0;
    }
    return limits.state_slots == 0 ? history : recur(sequence, rows);
  }

  /// The same from the sequence's slot, which holds only its latest history.
  u64 recur(const Sequence& sequence, int rows) {
    u64& history = states.at(sequence.state_slot);
    if (sequence.cached == 0) history = start_of(sequence.request);
    if (sequence.source && sequence.source->position == sequence.cached)
      history = states.at(sequence.source->slot);
    for (int position = sequence.cached; position < sequence.cached + rows; ++position) {
      history = mix(history, sequence.tokens.at(position));
      for (const StateCopy& save : sequence.saves) {
        if (save.position == position + 1) states.at(save.slot) = history;
      }
    }
    return history;
  }

  /// A launch that is interrupted after `most_steps`.
  Step launch(int most_steps = INT32_MAX) {
    const Step step = scheduler.schedule();
    int rows = 0;
    int samples = 0;
    std::set<int> slots;
    for (const Step::Part& part : step.parts) {
      Sequence& sequence = *part.sequence;
      rows += part.rows;
      samples += part.samples();
      slots.insert(sequence.slot);
      if (step.role != TableRole::mixed && (sequence.source || !sequence.saves.empty()))
        FAIL("only a mixed table copies state");
      if (sequence.is_fixed())
        tables[&sequence][sequence.cached].insert(
            {step.table_rows, step.role == TableRole::mixed ? part.rows : 0});
      if (!part.chooses()) {
        compute(sequence, part.rows);
        sequence.cached += part.rows;
        continue;
      }
      for (int s = 0; s < std::min(step.steps, most_steps) && sequence.is_replying(); ++s)
        sequence.accept(token_after(compute(sequence, s == 0 ? part.rows : 1)));
    }
    if (rows > step.table_rows || samples > limits.samples() || slots.size() != step.parts.size() ||
        step.steps < 1)
      FAIL("the step does not fit its table");
    scheduler.retire();
    return step;
  }

  void finish() {
    for (int launches = 0; !scheduler.is_idle(); ++launches) {
      if (launches > 100'000) FAIL("it makes no progress");
      launch();
    }
  }

  /// The tokens that a request with this prompt finds in the prefix cache.
  int reused(const std::vector<int>& prompt, const std::string& salt = "") {
    const auto sequence = add({{.prompt = prompt, .max_new = 1}, {}, false, salt});
    finish();
    return sequence->reused.value_or(-1);
  }

  ModelLimits limits;
  Scheduler scheduler{limits, {128, 512}};
  std::vector<u64> cache = std::vector<u64>(size_t{kPageTokens} * limits.pool_pages);
  std::vector<u64> windows = std::vector<u64>(size_t{kPageTokens} * limits.window_pages);
  std::vector<u64> states = std::vector<u64>(limits.state_slots);
  int stale = 0;
  /// For fixed sequences: by position, the tables' and the chunks' rows.
  std::map<const Sequence*, std::map<int, std::set<std::pair<int, int>>>> tables;
};

}  // namespace

TEST_CASE("under random traffic, every request gets its own reply", "[scheduler]") {
  const bool is_recurrent = GENERATE(false, true);
  const bool slides = GENERATE(false, true);
  i64 preemptions = 0;
  i64 reused = 0;
  for (unsigned seed = 0; seed < 24; ++seed) {
    CAPTURE(seed, is_recurrent, slides);
    std::mt19937 random(seed);
    const auto below = [&](int end) { return static_cast<int>(random() % end); };
    const int pages = 3 + below(slides ? 40 : 20);
    const int window = slides ? 1 + below(130) : 0;
    const int window_pages = slides ? std::min(pages, window_span(window, 512) + below(4)) : 0;
    const int batch = 1 + below(9);
    Simulation simulation({.batch = batch,
                           .context = std::min(pages, slides ? 20 : 12) * kPageTokens,
                           .pool_pages = pages,
                           .state_slots = is_recurrent ? batch + 1 + below(6) : 0,
                           .window = window,
                           .window_pages = window_pages});
    std::vector<std::pair<ServiceRequest, Scheduler::Shared>> all;
    while (all.size() < 30) {
      ServiceRequest request{{.max_new = 1 + below(150)}};
      const int length = 1 + below(simulation.limits.context / (1 + below(4)));
      request.prompt.assign(length, below(2));
      request.prompt[below(static_cast<int>(request.prompt.size()))] = 7;
      request.repeatable = below(5) == 0;
      if (below(8) == 0) request.prompt_logprobs = 0;
      request.cache_salt.assign(below(2), 's');
      all.emplace_back(request, simulation.add(request));
      if (below(10) == 0) all[below(static_cast<int>(all.size()))].second->cancelled = true;
      for (int launches = below(4); launches > 0; --launches) simulation.launch(1 + below(80));
    }
    simulation.finish();
    CHECK(simulation.stale == 0);
    for (const auto& [request, sequence] : all) {
      const auto prompt = static_cast<int>(request.prompt.size());
      CHECK(sequence->tokens == expected_tokens(request, sequence->length()));
      CHECK((sequence->cancelled || sequence->length() == std::min(prompt + request.max_new,
                                                                   simulation.limits.context + 1)));
      if (!request.repeatable) continue;
      Simulation alone(simulation.limits);
      const auto solo = alone.add(request);
      alone.finish();
      for (const auto& [position, tables] : simulation.tables[sequence.get()]) {
        const std::set decode{std::pair{simulation.limits.batch, 0}};
        CHECK(tables == (position < prompt ? alone.tables[solo.get()][position] : decode));
      }
    }
    const SchedulerStats stats = simulation.scheduler.stats();
    CHECK(stats.used_pages + stats.used_window_pages == 0);
    preemptions += stats.preemptions;
    reused += stats.cached_tokens;
  }
  CHECK(preemptions > 20);
  CHECK(reused > (!is_recurrent ? 5000 : slides ? 1000 : 2000));
}

TEST_CASE("the prefix cache matches tokens and salts, and drops the oldest", "[scheduler]") {
  Simulation simulation({.batch = 2, .context = 512, .pool_pages = 8});
  const auto prompt = [](int token) { return std::vector(3 * kPageTokens + 1, token); };
  CHECK(simulation.reused(prompt(1)) == 0);
  CHECK(simulation.reused(prompt(1)) == 3 * kPageTokens);
  CHECK(simulation.reused(std::vector(3 * kPageTokens, 1)) == 2 * kPageTokens);
  CHECK(simulation.reused(prompt(1), "tenant") == 0);
  CHECK(simulation.reused(prompt(1)) == 3 * kPageTokens);
  CHECK(simulation.reused(prompt(2)) == 0);
  CHECK(simulation.reused(prompt(1)) == 3 * kPageTokens);
  CHECK(simulation.reused(prompt(1), "tenant") < 3 * kPageTokens);
  std::vector<int> changed = prompt(1);
  changed[2 * kPageTokens - 1] = 9;
  CHECK(simulation.reused(changed) == kPageTokens);
}

TEST_CASE("recurrent state is saved near a prompt's end, and where prompts part", "[scheduler]") {
  Simulation simulation({.batch = 1, .context = 1024, .pool_pages = 64, .state_slots = 4});
  const auto prompt = [](int token, int length = 5 * kPageTokens + 20) {
    std::vector tokens(length, token);
    std::fill_n(tokens.begin(), 2 * kPageTokens + 9, 0);
    return tokens;
  };
  CHECK(simulation.reused(prompt(1)) == 0);
  CHECK(simulation.reused(prompt(1, 6 * kPageTokens + 3)) == 5 * kPageTokens);
  CHECK(simulation.reused(prompt(2)) == 0);
  CHECK(simulation.reused(prompt(3)) == 2 * kPageTokens);
  CHECK(simulation.reused(prompt(3)) == 5 * kPageTokens);
  CHECK(simulation.reused(prompt(1)) == 2 * kPageTokens);  // Its copy was the oldest.
}

TEST_CASE("a window gives its old pages back, and a prefix is reused while they last",
          "[scheduler]") {
  Simulation simulation(
      {.batch = 2, .context = 4096, .pool_pages = 256, .window = 100, .window_pages = 11});
  const auto sequence = simulation.add({{.prompt = std::vector(3000, 1), .max_new = 600}});
  while (!simulation.scheduler.is_idle()) {
    simulation.launch();
    CHECK(simulation.scheduler.stats().used_window_pages <= 3);
  }
  CHECK(sequence->tokens == expected_tokens({{.prompt = std::vector(3000, 1)}}, 3600));
  CHECK(simulation.reused(sequence->tokens) == 3584);
  CHECK(simulation.reused({sequence->tokens.begin(), sequence->tokens.end() - 200}) == 3392);
  CHECK(simulation.reused(std::vector(1000, 1)) == 0);
  CHECK(simulation.reused(std::vector(1000, 1)) == 960);
  CHECK(simulation.stale == 0);
}

TEST_CASE("prompts share their steps with each other and with decoding", "[scheduler]") {
  Simulation simulation({.batch = 4, .context = 4096, .pool_pages = 128});
  const auto stream = simulation.add({{.prompt = {1, 2}, .max_new = 500}});
  simulation.launch();
  simulation.add({{.prompt = std::vector(100, 3)}});
  simulation.add({{.prompt = std::vector(3000, 4)}});
  const Step step = simulation.launch();
  CHECK(step.table_rows == 512);
  REQUIRE(step.parts.size() == 3);
  CHECK(step.parts[2].rows == 512 - 100 - 1);
  CHECK(stream->reply_length() == 2);

  // A step that held the stream up is followed by shorter ones.
  simulation.scheduler.note_duration(step, 100);
  const Step shorter = simulation.launch();
  CHECK(shorter.table_rows == 128);
  simulation.scheduler.note_duration(shorter, 18);
  CHECK(simulation.launch().parts.back().rows == 256 - 2);
}

}  // namespace mpk::test
