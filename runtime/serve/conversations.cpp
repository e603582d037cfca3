#include "runtime/serve/conversations.h"

#include <algorithm>
#include <utility>

#include "runtime/io/fail.h"
#include "runtime/serve/rules.h"
#include "tasks/attention/paged/params.h"

namespace mpk {
namespace {

/// The tokens that a sequence of this length can come to. Throws unless they fit in these pages.
int reserved_tokens(const ModelLimits& limits, i64 length, int max_new, i64 pages) {
  const auto end = static_cast<int>(lesser(length + max_new - 1, limits.context));
  if (end > pages * attention::kPageTokens) {
    fail(
        "the KV cache is full: the sequence and its reply need room for {} tokens, but it can have "
        "{} of the cache's {}",
        end, pages * attention::kPageTokens, limits.pool_pages * attention::kPageTokens);
  }
  return end;
}

}  // namespace

Conversations::Conversations(const Plan& plan, const WeightSource& weights,
                             std::vector<int> stop_tokens, const GeneratorOptions& options)
    : limits_(Model::of(plan).limits),
      stop_tokens_(std::move(stop_tokens)),
      engine_(plan, weights, options) {}

int Conversations::open_count() const {
  return static_cast<int>(
      std::ranges::count_if(slots_, [](const Slot& slot) { return slot.number >= 0; }));
}

int Conversations::open() {
  if (open_count() == limits_.batch)
    fail("the batch is full: the plan was compiled for {} open sequences", limits_.batch);
  const std::scoped_lock lock(numbering_);
  for (;;) {
    const int number = next_number_;
    next_number_ = number == INT32_MAX ? 0 : number + 1;
    Slot& slot = slots_[number % kMaxSequences];
    if (slot.number >= 0) continue;
    slot.sequence->reserves = true;
    return slot.number = number;
  }
}

Sequence& Conversations::find(int number) {
  if (number < 0 || slots_[number % kMaxSequences].number != number)
    fail("sequence {} is not open", number);
  return *slots_[number % kMaxSequences].sequence;
}

void Conversations::close(int number) {
  find(number).left = 0;
  truncate(number, 0);
  const std::scoped_lock lock(numbering_);
  slots_[number % kMaxSequences].number = -1;
}

void Conversations::truncate(int number, int length) {
  Sequence& sequence = find(number);
  engine_.scheduler().retire();
  sequence.tokens.resize(length);
  if (length <= sequence.cached)
    sequence.cached = limits_.state_slots > 0 ? 0 : std::max(length - 1, 0);
  engine_.scheduler().release(sequence);
}

void Conversations::submit(int number, const Request& request) {
  Scheduler& scheduler = engine_.scheduler();
  Sequence& sequence = find(number);
  scheduler.retire();
  if (sequence.left > 0) fail("sequence {} is still replying", number);
  ServiceRequest checked = checked_request({request}, limits_, stop_tokens_, sequence.length());
  const int end =
      reserved_tokens(limits_, sequence.length() + std::ssize(request.prompt), request.max_new,
                      std::ssize(sequence.pages) + scheduler.available_pages());
  int window_pages = scheduler.window_need(ceil_div(end, attention::kPageTokens));
  for (const Slot& slot : slots_) {
    if (slot.number != number)
      window_pages += scheduler.window_need(static_cast<int>(slot.sequence->pages.size()));
  }
  if (window_pages > limits_.window_pages) {
    fail(
        "the KV cache is full: the open sequences' windows need room for {} tokens, but its "
        "window_cache is {}",
        window_pages * attention::kPageTokens, limits_.window_pages * attention::kPageTokens);
  }
  scheduler.resize_pages(sequence, end);
  sequence.begin(std::move(checked), limits_.context);
  scheduler.add(slots_[number % kMaxSequences].sequence);
}

const Passes& Conversations::passes(int number) { return find(number).passes; }

void Conversations::cancel(int number) noexcept {
  const std::scoped_lock lock(numbering_);
  if (number >= 0 && slots_[number % kMaxSequences].number == number)
    slots_[number % kMaxSequences].sequence->cancelled = true;
}

bool Conversations::run(const std::function<void(const Token&)>& on_token) {
  Scheduler& scheduler = engine_.scheduler();
  // The table follows from the number of open sequences, which only the caller changes. The number
  // that are replying would let one's EOS move another's logits.
  const int open = open_count();
  for (const Slot& slot : slots_) slot.sequence->decode_rows = open;
  scheduler.retire();
  if (scheduler.is_idle()) return false;
  engine_.run(scheduler.schedule(), [&](const Sequence& sequence, Token token) {
    token.sequence = std::ranges::find(slots_, &sequence, [](const Slot& slot) {
                       return slot.sequence.get();
                     })->number;
    on_token(token);
  });
  scheduler.retire();
  std::string failures;
  for (const Slot& slot : slots_) try {
      if (const auto error = std::exchange(slot.sequence->error, nullptr))
        std::rethrow_exception(error);
    } catch (const std::exception& cause) {
      failures += fmt::format("{}the reply of sequence {} has ended: {}",
                              failures.empty() ? "" : "; ", slot.number, cause.what());
    }
  if (!failures.empty()) throw RunError(failures);
  return !scheduler.is_idle();
}

void check_request(const ModelLimits& limits, const Request& request) {
  checked_request({request}, limits, {});
  reserved_tokens(limits, std::ssize(request.prompt), request.max_new, limits.pool_pages);
}

}  // namespace mpk
