#include "runtime/serve/sequences.h"

#include <algorithm>
#include <cmath>

#include "runtime/io/fail.h"
#include "tasks/attention/paged/params.h"
#include "tasks/sampling/advance/params.h"

namespace mpk {
namespace {

using advance::kMaxStopTokens;
using attention::kPageTokens;

void check_settings(const Request& request) {
  if (request.max_new < 1) fail("max_new must be at least 1, but it is {}", request.max_new);
  if (!std::isfinite(request.temperature) || request.temperature < 0) {
    fail("the temperature must be 0 or more, but it is {}", request.temperature);
  }
  if (request.top_k < 0) fail("top_k must be 0 or more, but it is {}", request.top_k);
  if (std::isnan(request.top_p) || request.top_p < 0 || request.top_p > 1) {
    fail("top_p must be from 0 to 1, but it is {}", request.top_p);
  }
}

}  // namespace

Sequences::Sequences(const ModelLimits& limits, std::vector<int> stop_tokens)
    : limits_(limits), stop_tokens_(std::move(stop_tokens)) {
  if (stop_tokens_.size() > kMaxStopTokens) {
    fail("the model has {} EOS ids, more than the limit of {}", stop_tokens_.size(),
         kMaxStopTokens);
  }
  for (int page = limits.pool_pages; page-- > 0;) free_pages_.push_back(page);
  std::ranges::fill(live_, -1);
}

int Sequences::open_count() const {
  return static_cast<int>(
      std::ranges::count_if(slots_, [](const Sequence& s) { return s.number >= 0; }));
}

int Sequences::open() {
  if (open_count() == limits_.batch) {
    fail("the batch is full: the plan was compiled for {} open sequences", limits_.batch);
  }
  for (;;) {
    const int number = next_number_;
    next_number_ = number == INT32_MAX ? 0 : number + 1;
    if (Sequence& slot = slots_[number % kMaxSequences]; slot.number < 0)
      return slot.number = number;
  }
}

Sequence& Sequences::find(int number) {
  if (number < 0 || slots_[number % kMaxSequences].number != number)
    fail("sequence {} is not open", number);
  return slots_[number % kMaxSequences];
}

void Sequences::close(int number) {
  Sequence& sequence = find(number);
  resize_pages(sequence, 0);
  sequence = {};
}

void Sequences::submit(int number, const Request& request) {
  Sequence& sequence = find(number);
  if (is_replying(sequence)) fail("sequence {} is still replying", number);
  check_settings(request);
  for (size_t i = 0; i < request.prompt.size(); ++i) {
    if (request.prompt[i] < 0 || request.prompt[i] >= limits_.vocabulary) {
      fail("token id {}, at place {} of the prompt, is out of range: the vocabulary has {} ids",
           request.prompt[i], i, limits_.vocabulary);
    }
  }
  const i64 length = std::ssize(sequence.tokens) + std::ssize(request.prompt);
  if (length == 0) fail("the prompt is empty");
  if (length > limits_.context) {
    fail(
        "the prompt is past the context limit: the sequence would have {} tokens, and the limit is "
        "{}",
        length, limits_.context);
  }
  // A reply's last token is not fed back, so it takes no room.
  const auto end = static_cast<int>(lesser(length + request.max_new - 1, limits_.context));
  const i64 room = (std::ssize(sequence.pages) + std::ssize(free_pages_)) * kPageTokens;
  if (end > room) {
    fail(
        "the KV cache is full: the sequence and its reply need room for {} tokens, but it can "
        "have {} of the cache's {}",
        end, room, limits_.pool_pages * kPageTokens);
  }
  resize_pages(sequence, end);
  sequence.tokens.insert(sequence.tokens.end(), request.prompt.begin(), request.prompt.end());
  sequence.request = request;
  sequence.request.prompt = std::vector<int>();
  sequence.left = end - static_cast<int>(length) + 1;
  live_[number % kMaxSequences] = number;
}

void Sequences::cancel(int number) noexcept {
  int uncancelled = number;
  if (number >= 0) live_[number % kMaxSequences].compare_exchange_strong(uncancelled, -1);
}

bool Sequences::is_replying(Sequence& sequence) {
  if (sequence.left > 0 && live_[sequence.number % kMaxSequences] != sequence.number)
    end_reply(sequence);
  return sequence.left > 0;
}

std::vector<Sequence*> Sequences::replying() {
  std::vector<Sequence*> found;
  for (Sequence& sequence : slots_) {
    if (is_replying(sequence)) found.push_back(&sequence);
  }
  std::ranges::sort(found, {}, &Sequence::number);
  return found;
}

Finish Sequences::accept(Sequence& sequence, int token) {
  sequence.cached = static_cast<int>(sequence.tokens.size());
  sequence.tokens.push_back(token);
  const bool stops = sequence.request.stop_at_eos && std::ranges::count(stop_tokens_, token) > 0;
  if (--sequence.left > 0 && !stops) return Finish::not_yet;
  end_reply(sequence);
  return stops ? Finish::eos : Finish::length;
}

void Sequences::end_reply(Sequence& sequence) {
  sequence.left = 0;
  resize_pages(sequence, sequence.cached);
}

void Sequences::truncate(int number, int length) {
  Sequence& sequence = find(number);
  sequence.tokens.resize(length);
  sequence.cached = std::clamp(length - 1, 0, sequence.cached);
  end_reply(sequence);
}

void Sequences::resize_pages(Sequence& sequence, int tokens) {
  const auto move_last = [](std::vector<int>& from, std::vector<int>& to) {
    to.push_back(from.back());
    from.pop_back();
  };
  const int count = ceil_div(tokens, kPageTokens);
  while (std::ssize(sequence.pages) < count) move_last(free_pages_, sequence.pages);
  while (std::ssize(sequence.pages) > count) move_last(sequence.pages, free_pages_);
}

void check_request(const ModelLimits& limits, const Request& request) {
  Sequences alone(limits, {});
  alone.submit(alone.open(), request);
}

}  // namespace mpk
