#include "tools/cli/bench_decode.h"

#include "runtime/io/fail.h"
#include "tasks/attention/params.h"
#include "tools/cli/rounds.h"

namespace mpk::cli {
namespace {

std::vector<int> finish_replies(Engine& engine) {
  std::vector<int> tokens;
  while (engine.run([&](const Token& token) { tokens.push_back(token.id); })) {
  }
  return tokens;
}

}  // namespace

DecodeTiming time_decoding(const Plan& plan, Engine& engine, int batch, int context,
                           Request settings) {
  const PlanData& data = PlanData::of(plan);
  const ModelLimits limits = read_model_limits(data);
  if (context > limits.context - kTimedSteps) {
    fail("a context of {} tokens and {} timed steps are past the context limit of {}", context,
         kTimedSteps, limits.context);
  }
  Sequences& sequences = engine.sequences();
  settings.stop_at_eos = false;
  const auto prefill = [&](int sequence) {
    Request request = settings;
    request.max_new = 1;
    for (int i = 0; i < context; ++i) {
      request.prompt.push_back(static_cast<int>(random_bits(sequence, i) % limits.vocabulary));
    }
    sequences.truncate(sequence, 0);
    sequences.submit(sequence, request);
    return wall_microseconds([&] { finish_replies(engine); });
  };
  std::vector<int> numbers{sequences.open()};
  DecodeTiming timing{.first_token_us = median_of([&] { return prefill(numbers[0]); })};
  while (std::ssize(numbers) < batch) prefill(numbers.emplace_back(sequences.open()));

  settings.max_new = kTimedSteps;
  std::vector<int> first;
  timing.step_us = median_of([&] {
    for (const int sequence : numbers) {
      sequences.truncate(sequence, context);
      sequences.submit(sequence, settings);
    }
    std::vector<int> tokens;
    const double time = wall_microseconds([&] { tokens = finish_replies(engine); });
    if (first.empty()) first = tokens;
    if (tokens != first) fail<RunError>("a timed round gave other tokens than the first");
    return time / kTimedSteps;
  });
  const double token_bytes =
      data.table.bytes_of(Buffer::state) / limits.pool_pages / attention::kPageTokens;
  timing.bytes = data.table.streamed_bytes() + token_bytes * batch * context;
  return timing;
}

}  // namespace mpk::cli
