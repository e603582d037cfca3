#include "runtime/serve/drafting.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "runtime/serve/rules.h"
#include "tasks/sampling/lookup/params.h"

namespace mpk {
namespace {

/// What the cost model overlooks of a round, in plain steps.
constexpr double kUnmodelledCost = 0.1;
/// The tokens that lookup gains, on average, once it has drafted one rightly.
constexpr double kTokensPerHit = 2;
/// A drafter is judged after this many rounds. If it has lost, it rests for this many tokens.
constexpr int kJudgedRounds = 16;
constexpr int kRestTokens = 256;

/// A sequence whose bits must not depend on others drafts only if it is the only one open. A mask,
/// and biases that change, need the host between two tokens.
bool may_draft(const Step::Part& part, bool keeps_apart) {
  const Sequence& sequence = *part.sequence;
  return part.chooses() && (sequence.decode_rows <= 1 || !keeps_apart) &&
         !sequence.request.repeatable && !needs_mask(sequence.request) &&
         tokens_under_marks(sequence) == INT32_MAX;
}

/// Whether lookup drafted the latest token, as the `advance` op judges that.
bool is_hit(const Step::Part& part) {
  const Sequence& sequence = *part.sequence;
  if (sequence.anchor < 0) return false;
  const int rank =
      lookup::best_rank(sequence.anchor, [&](int place) { return sequence.tokens[place]; });
  const int ahead = sequence.length() - 1 - sequence.anchor;
  return sequence.tokens[lookup::source_of(rank, sequence.anchor, ahead)] == sequence.tokens.back();
}

}  // namespace

Drafting::Drafting(const Model& model) : limits_(model.limits) {
  for (int sequences = 1; sequences <= limits_.drafting_batch(); ++sequences) {
    const auto time = [&](TableRole role) {
      return PlanData::of(model.tables[model.find_table(role, sequences)].plan).estimate_us;
    };
    costs_.push_back(std::max(time(TableRole::verify) / time(TableRole::decode), 1.0) +
                     kUnmodelledCost);
  }
}

bool Drafting::lookup_pays(Step& step, double cost) const {
  const auto sequences = static_cast<double>(step.parts.size());
  step.least_hits =
      static_cast<int>(std::min(sequences + 1, std::ceil(sequences * (cost - 1) / kTokensPerHit)));
  const auto steps_left = [](const Step::Part& part) {
    return part.sequence->repeats_until - part.sequence->passes.steps;
  };
  // Rounds that find nothing may cost one plain step in all.
  const int too_dear = std::max(0, kMostRoundsAfterMiss - static_cast<int>(1 / (cost - 1)));
  if (const int steps = std::ranges::min(step.parts | std::views::transform(steps_left)) - too_dear;
      steps > 0) {
    step.least_hits = 0;
    step.steps = std::min(step.steps, steps);
  }
  return std::ranges::count_if(step.parts, is_hit) >= step.least_hits;
}

bool Drafting::drafter_pays(Step& step, double cost) const {
  size_t resting = 0;
  for (const auto& [sequence, rows] : step.parts) {
    const auto rounds = [&, own = sequence] {
      return (own->passes.drafted - own->judged.drafted) / limits_.drafts;
    };
    if (rounds() >= kJudgedRounds) {
      if (sequence->passes.accepted - sequence->judged.accepted < rounds() * (cost - 1))
        sequence->plain_until = sequence->length() + kRestTokens;
      sequence->judged = sequence->passes;
    }
    const int rest = sequence->plain_until - sequence->length();
    resting += rest > 0 ? 1 : 0;
    step.steps = std::min(step.steps, rest > 0 ? rest : kJudgedRounds - rounds());
  }
  return 2 * resting <= step.parts.size();
}

void Drafting::decide(Step& step) const {
  const auto may = [&](const Step::Part& part) { return may_draft(part, mode != Mode::always); };
  if (mode == Mode::never || step.parts.empty() || step.parts.size() > costs_.size() ||
      !std::ranges::all_of(step.parts, may))
    return;
  const double cost = costs_[step.parts.size() - 1];
  if (mode == Mode::always) step.least_hits = 0;
  if (mode == Mode::always ||
      (limits_.looks_up ? lookup_pays(step, cost) : drafter_pays(step, cost)))
    step.role = TableRole::verify;
}

}  // namespace mpk
