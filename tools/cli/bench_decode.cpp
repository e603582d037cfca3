#include "tools/cli/bench_decode.h"

#include <utility>

#include "compiler/ops/op.h"
#include "runtime/io/fail.h"
#include "tasks/gemm/grouped/params.h"
#include "tools/cli/rounds.h"

namespace mpk::cli {
namespace {

std::map<int, Reply> finish_replies(Conversations& sequences) {
  std::map<int, Reply> replies;
  while (sequences.run([&](const Token& token) { replies[token.sequence].add(token); })) {
  }
  return replies;
}

/// Adds the experts that the session's latest step read.
void count_experts(const Session& session, DecodeTiming& timing) {
  const Table& table = session.plan().table;
  int chosen = 0;
  int products = 0;
  int total = 0;
  for (const Operation& operation : table.operations) {
    const TaskVariant& variant = table.variants[operation.variant];
    if (variant.is<dispatch::Variant>()) {
      copy_bytes(session.device(), &chosen,
                 session.locate(operation.operands[dispatch::kTally]).row(0), sizeof chosen);
    } else if (variant.is<grouped::Variant>()) {
      const auto product = from_fields<grouped::Variant>(variant.fields);
      if (product.form == grouped::kRouted) chosen = product.rows;
      const Buffer& stack = table.buffers[operation.operands[linear::kWeights]];
      timing.bytes += static_cast<double>(stack.rows * stack.pitch) * chosen / product.groups;
      total += chosen;
      ++products;
    }
  }
  if (products > 0) timing.experts = 1.0 * total / products;
}

/// What attention reads for a sequence of this length.
double attended_bytes(const PlanData& plan, int length) {
  const Graph graph = read_graph(plan.source, plan.dims);
  double bytes = 0;
  for (const Layer& layer : graph.layers) {
    if (layer.op->name != "attention") continue;
    const auto window = layer.numbers.find("window");
    const double tokens = window == layer.numbers.end() ? length : lesser(window->second, length);
    for (const auto& [field, cache] : layer.updates)
      bytes += tokens * static_cast<double>(row_bytes(graph.values[cache]));
  }
  return bytes;
}

}  // namespace

void check_timing(const ModelLimits& limits, int batch, int context) {
  if (!within(batch, limits.batch))
    fail("--batch must be from 1 to the plan's {}, but it is {}", limits.batch, batch);
  if (context > limits.context - kTimedSteps) {
    fail("a context of {} tokens and {} timed steps are past the context limit of {}", context,
         kTimedSteps, limits.context);
  }
}

DecodeTiming time_decoding(const Plan& plan, Conversations& sequences, int batch, int context,
                           Request settings) {
  const PlanData& data = PlanData::of(plan);
  const ModelLimits limits = Model::of(plan).limits;
  settings.stop_at_eos = false;
  const bool keeps_logits = std::exchange(settings.keep_logits, false);
  DecodeTiming timing{};
  const auto prefill = [&](int sequence, int tokens) {
    Request request = settings;
    request.max_new = 1;
    for (int i = 0; i < tokens; ++i) {
      request.prompt.push_back(static_cast<int>(random_bits(sequence, i) % limits.vocabulary));
    }
    timing.prompt = request.prompt;
    sequences.truncate(sequence, 0);
    sequences.submit(sequence, request);
    return wall_microseconds([&] { timing.reply = finish_replies(sequences)[sequence]; });
  };
  // Where a sequence cannot be cut back, its prompt runs again and chooses its own last token.
  const auto restart = [&](int sequence) {
    if (limits.cuts_back() || context == 1) return sequences.truncate(sequence, context);
    prefill(sequence, context - 1);
    timing.prompt.push_back(timing.reply.tokens.front());
  };
  std::vector<int> numbers{sequences.open()};
  timing.first_token_us = median_of([&] { return prefill(numbers[0], context); });
  while (std::ssize(numbers) < batch) prefill(numbers.emplace_back(sequences.open()), context);

  settings.max_new = kTimedSteps;
  std::map<int, Reply> first;
  const auto round = [&](bool with_logits) {
    std::ranges::for_each(numbers, restart);
    for (const int sequence : numbers) {
      Request request = settings;
      request.keep_logits = with_logits && sequence == numbers.back();
      sequences.submit(sequence, request);
    }
    std::map<int, Reply> replies;
    const double time = wall_microseconds([&] { replies = finish_replies(sequences); });
    if (first.empty()) first = replies;
    for (const auto& [sequence, reply] : replies) {
      if (reply.tokens != first[sequence].tokens)
        fail<RunError>("a timed round gave other tokens than the first");
    }
    timing.reply = replies[numbers.back()];
    for (const int sequence : numbers) {
      timing.steps = std::max(timing.steps, sequences.passes(sequence).steps);
      timing.drafted = std::max(timing.drafted, sequences.passes(sequence).drafted);
    }
    return time / timing.steps;
  };
  timing.step_us = median_of([&] { return round(false); });
  if (keeps_logits) round(true);
  timing.bytes =
      sequences.latest().plan().table.streamed_bytes() + batch * attended_bytes(data, context);
  count_experts(sequences.latest(), timing);
  return timing;
}

}  // namespace mpk::cli
