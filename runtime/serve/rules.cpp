#include "runtime/serve/rules.h"

#include <algorithm>
#include <cmath>

#include "runtime/io/fail.h"
#include "tasks/sampling/advance/params.h"
#include "tasks/sampling/logprobs/params.h"

namespace mpk {
namespace {

constexpr size_t kMaxSaltBytes = 1024;
constexpr size_t kMaxBadWords = 10'000;
/// With no factor or term beyond this, no setting can make a logit overflow in f32.
constexpr float kLargestSetting = 1e12F;

void check_range(std::string_view name, float value, float least, float most) {
  if (std::isnan(value) || value < least || value > most)
    fail("{} must be from {:g} to {:g}, but it is {}", name, least, most, value);
}

void check_numbers(const ServiceRequest& request) {
  if (request.max_new < 1) fail("max_new must be at least 1, but it is {}", request.max_new);
  check_range("the temperature", request.temperature, 0, kLargestSetting);
  for (const auto& [name, value] : {std::pair{"top_k", request.top_k},
                                    {"min_new", request.min_new},
                                    {"no_repeat_ngram", request.no_repeat_ngram}}) {
    if (value < 0) fail("{} must be 0 or more, but it is {}", name, value);
  }
  check_range("top_p", request.top_p, 0, 1);
  check_range("min_p", request.min_p, 0, 1);
  check_range("repetition_penalty", request.repetition_penalty, 1 / kLargestSetting,
              kLargestSetting);
  check_range("presence_penalty", request.presence_penalty, -kLargestSetting, kLargestSetting);
  check_range("frequency_penalty", request.frequency_penalty, -kLargestSetting, kLargestSetting);
  for (const auto& [name, count] : {std::pair{"logprobs", request.logprobs.value_or(0)},
                                    {"prompt_logprobs", request.prompt_logprobs.value_or(0)}}) {
    if (count < 0 || count > logprobs::kMaxTop)
      fail("{} must be from 0 to {}, but it is {}", name, logprobs::kMaxTop, count);
  }
  if (request.cache_salt.size() > kMaxSaltBytes)
    fail("cache_salt is longer than the limit of {} bytes", kMaxSaltBytes);
}

void check_ids(const Request& request, int vocabulary) {
  const auto check = [&](std::span<const int> ids, std::string_view where) {
    for (size_t i = 0; i < ids.size(); ++i) {
      if (ids[i] >= 0 && ids[i] < vocabulary) continue;
      fail("token id {}, at place {} of {}, is out of range: the vocabulary has {} ids", ids[i], i,
           where, vocabulary);
    }
  };
  check(request.prompt, "the prompt");
  check(request.first_suppressed, "first_suppressed");
  check(request.stop_tokens, "stop_tokens");
  if (request.bad_words.size() > kMaxBadWords)
    fail("bad_words has more than the limit of {} entries", kMaxBadWords);
  for (const std::vector<int>& word : request.bad_words) {
    if (word.empty()) fail("one of bad_words is empty");
    check(word, "one of bad_words");
  }
  for (const auto& [id, bias] : request.logit_bias) {
    if (id < 0 || id >= vocabulary)
      fail("logit_bias has the token id {}, but the vocabulary has {} ids", id, vocabulary);
    check_range("a bias of logit_bias", bias, -INFINITY, kLargestSetting);
  }
}

}  // namespace

ServiceRequest checked_request(ServiceRequest request, const ModelLimits& limits,
                               std::span<const int> model_stops, int held) {
  check_numbers(request);
  check_ids(request, limits.vocabulary);
  const i64 length = held + std::ssize(request.prompt);
  if (length == 0) fail("the prompt is empty");
  if (length > limits.context) {
    fail(
        "the prompt is past the context limit: the sequence would have {} tokens, and the limit is "
        "{}",
        length, limits.context);
  }
  std::vector<int>& stops = request.stop_tokens;
  if (request.stop_at_eos) stops.insert(stops.end(), model_stops.begin(), model_stops.end());
  std::erase_if(stops, [&](int id) { return id < 0 || id >= limits.vocabulary; });
  std::ranges::sort(stops);
  stops.erase(std::ranges::unique(stops).begin(), stops.end());
  if (stops.size() > advance::kMaxStopTokens)
    fail("{} tokens would end the reply, more than the limit of {}", stops.size(),
         advance::kMaxStopTokens);
  // A word of one token needs no mask. As in transformers, it does not keep a reply from ending.
  std::erase_if(request.bad_words, [&](const std::vector<int>& word) {
    if (word.size() == 1 && std::ranges::count(stops, word[0]) == 0)
      request.logit_bias[word[0]] = -INFINITY;
    return word.size() == 1;
  });
  return request;
}

bool needs_marks(const Request& request) {
  return request.repetition_penalty != 1 || request.presence_penalty != 0 ||
         request.frequency_penalty != 0 || !request.logit_bias.empty() ||
         !request.first_suppressed.empty() || request.min_new > 0;
}

std::vector<float> make_marks(const Sequence& sequence, int vocabulary) {
  const Request& request = sequence.request;
  std::vector<float> marks(size_t{choose::kMarkRows} * vocabulary);
  const auto biases = std::span(marks).subspan(size_t{choose::kBiasRow} * vocabulary);
  const auto counts = std::span(marks).subspan(size_t{choose::kCountRow} * vocabulary);
  for (const auto& [id, bias] : request.logit_bias) biases[id] = bias;
  const auto forbid = [&](int id) { biases[id] = -INFINITY; };
  if (sequence.reply_length() == 0) std::ranges::for_each(request.first_suppressed, forbid);
  if (sequence.reply_length() < request.min_new) std::ranges::for_each(request.stop_tokens, forbid);
  for (const int id : std::span(sequence.tokens).first(sequence.prompt_end)) counts[id] = 0.5F;
  for (const int id : std::span(sequence.tokens).subspan(sequence.prompt_end)) ++counts[id];
  return marks;
}

int tokens_under_marks(const Sequence& sequence) {
  if (sequence.reply_length() == 0 && !sequence.request.first_suppressed.empty()) return 1;
  const int until_stops = sequence.request.min_new - sequence.reply_length();
  return until_stops > 0 ? until_stops : INT32_MAX;
}

bool needs_mask(const Request& request) {
  return request.constraint || !request.bad_words.empty() || request.no_repeat_ngram > 0;
}

void fill_mask(const Sequence& sequence, std::span<u32> mask) {
  const Request& request = sequence.request;
  const std::span tokens(sequence.tokens);
  std::ranges::fill(mask, ~0U);
  if (request.constraint)
    request.constraint(sequence.reply_length() > 0 ? std::optional(tokens.back()) : std::nullopt,
                       mask);
  const auto forbid_completing = [&](std::span<const int> word) {
    if (word.size() - 1 <= tokens.size() &&
        std::ranges::equal(word.first(word.size() - 1), tokens.last(word.size() - 1)))
      mask[word.back() / 32] &= ~(1U << word.back() % 32);
  };
  std::ranges::for_each(request.bad_words, forbid_completing);
  const auto size = static_cast<size_t>(request.no_repeat_ngram);
  for (size_t start = 0; size > 0 && start + size <= tokens.size(); ++start)
    forbid_completing(tokens.subspan(start, size));
}

}  // namespace mpk
