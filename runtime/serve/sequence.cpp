#include "runtime/serve/sequence.h"

#include <algorithm>

namespace mpk {

void Sequence::begin(ServiceRequest turn, int context) {
  tokens.insert(tokens.end(), turn.prompt.begin(), turn.prompt.end());
  prompt_end = length();
  // A reply's last token is not fed back, so it takes no room.
  left = std::min(turn.max_new, context - length() + 1);
  request = std::move(turn);
  request.prompt = std::vector<int>();
  passes = judged = {};
  anchor = length() - 2;
  plain_until = repeats_until = 0;
  cancelled = false;
  error = nullptr;
}

Finish Sequence::accept(int token) {
  cached = length();
  tokens.push_back(token);
  const bool stops = std::ranges::count(request.stop_tokens, token) > 0;
  left = stops ? 0 : left - 1;
  return stops ? Finish::eos : left == 0 ? Finish::length : Finish::not_yet;
}

// An edited text goes on a few tokens after each change. Rounds that wait for that cost less than
// going back to plain steps, which find the text again only one token late.
void Sequence::count_accepted() {
  constexpr int kStepsPerToken = 2;
  ++passes.accepted;
  repeats_until = std::min(std::max(repeats_until, passes.steps) + kStepsPerToken,
                           passes.steps + kMostRoundsAfterMiss);
}

void Sequence::end_with(std::exception_ptr cause) {
  error = std::move(cause);
  left = 0;
}

}  // namespace mpk
