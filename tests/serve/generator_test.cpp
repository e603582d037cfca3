// Generation, on each device and rung.
#include <algorithm>
#include <cmath>
#include <future>

#include "compiler/check/reference.h"
#include "tests/support/catch.h"
#include "tests/support/device.h"
#include "tests/support/model.h"

namespace mpk::test {
namespace {

Request request(int length, int seed, int max_new = 12) {
  return {.prompt = random_tokens(length, seed), .max_new = max_new, .keep_logits = true};
}

Request sampled(int max_new, u64 seed) {
  return {.prompt = random_tokens(5, 0), .max_new = max_new, .temperature = 1, .seed = seed};
}

CompileOptions serving_options(int cc) {
  CompileOptions options = device_options(cc);
  options.dims = {{"batch", 9}, {"cache", 1600}};
  return options;
}

/// A small model and its plan.
struct Serving {
  [[nodiscard]] Generator load() const {
    return {plan, model.folder(), {.device = on_device().device}};
  }

  [[nodiscard]] std::vector<int> alone(const Request& request) const {
    Generator generator = load();
    generator.submit(generator.open(), request);
    return finish_replies(generator).at(0).tokens;
  }

  /// Of a greedy reply.
  void check_reply(std::vector<int> history, const Reply& reply) const {
    CAPTURE(history.size());
    history.insert(history.end(), reply.tokens.begin(), reply.tokens.end() - 1);
    const Doubles expected = model.reference(history);
    REQUIRE(reply.logits.size() == reply.tokens.size() * Model::kVocabulary);
    const Comparison comparison =
        compare(reply.logits, std::span(expected).last(reply.logits.size()), Model::kVocabulary);
    CAPTURE(comparison.relative_l2(), comparison.worst_element);
    CHECK(comparison.passed());
    for (size_t i = 0; i < reply.tokens.size(); ++i) {
      const auto row = std::span(reply.logits).subspan(i * Model::kVocabulary, Model::kVocabulary);
      CHECK(reply.tokens[i] == std::ranges::max_element(row) - row.begin());
    }
  }

  int cc = each_rung();
  Model model;
  Plan plan = compile_model(model.folder(), serving_options(cc));
};

}  // namespace

TEST_CASE_METHOD(Serving, "logits match the reference", "[generation]") {
  CAPTURE(cc);
  // One, a few and many open sequences take different plans.
  for (const std::vector<int>& lengths :
       {std::vector{600}, {1, 130}, {2, 9, 31, 33, 63, 65, 5, 1, 258}}) {
    Generator generator = load();
    for (const int length : lengths) generator.submit(generator.open(), request(length, length));
    const Replies replies = finish_replies(generator);
    REQUIRE(replies.size() == lengths.size());
    for (const auto& [sequence, reply] : replies) {
      CHECK(reply.tokens.size() == 12);
      CHECK(reply.finish == Finish::length);
      check_reply(random_tokens(lengths[sequence], lengths[sequence]), reply);
    }
  }
}

TEST_CASE_METHOD(Serving, "a chat keeps its cache", "[generation]") {
  CAPTURE(cc);
  Generator generator = load();
  const int chat = generator.open();
  std::vector<int> history;
  for (const int length : {60, 0, 7}) {
    // Other sequences join and leave between the turns, and leave their pages dirty.
    const int other = generator.open();
    generator.submit(other, request(70, 9));
    const Request turn = request(length, 3);
    generator.submit(chat, turn);
    const Reply reply = finish_replies(generator).at(chat);
    generator.close(other);
    std::ranges::copy(turn.prompt, std::back_inserter(history));
    check_reply(history, reply);
    std::ranges::copy(reply.tokens, std::back_inserter(history));
  }
}

TEST_CASE_METHOD(Serving, "sequences are independent", "[generation]") {
  CAPTURE(cc);
  for (const int count : {3, 9}) {
    const auto reply_among = [&](int own, int seed) {
      Generator generator = load();
      for (int i = 0; i < count; ++i) {
        const int length = 1 + (seed * 97 + i * 41) % 150;
        generator.submit(generator.open(),
                         i == own ? request(300, 0) : request(length, seed + i, 1 + length % 20));
      }
      return finish_replies(generator).at(own);
    };
    CHECK((reply_among(0, 1) == reply_among(2, 2)));
  }
}

TEST_CASE_METHOD(Serving, "a seed repeats its text", "[generation]") {
  CAPTURE(cc);
  CHECK(alone(sampled(40, 1)) == alone(sampled(40, 1)));
  CHECK(alone(sampled(40, 1)) != alone(sampled(40, 2)));
}

TEST_CASE_METHOD(Serving, "a reply stops at EOS or at the limit", "[generation]") {
  CAPTURE(cc);
  const std::vector<int> all = alone(sampled(30, 1));
  Model changed(Json{{"eos_token_id", all[20]}});
  std::ignore =
      changed.dir.put("generation_config.json", Json{{"eos_token_id", {0, all[9]}}}.dump());
  Generator generator(plan, changed.folder(), {.device = on_device().device});
  const int sequence = generator.open();
  generator.submit(sequence, sampled(30, 1));
  for (const auto& [first, end] : {std::pair{0, 10}, {10, 21}}) {
    const Reply reply = finish_replies(generator).at(sequence);
    CHECK(reply.tokens == std::vector(all.begin() + first, all.begin() + end));
    CHECK(reply.finish == Finish::eos);
    if (first == 0) generator.submit(sequence, {.temperature = 1, .seed = 1});
  }
  generator.submit(sequence, {.prompt = random_tokens(610, 1), .stop_at_eos = false});
  const Reply reply = finish_replies(generator).at(sequence);
  CHECK(reply.tokens.size() == 640 + 1 - (5 + 21 + 610));
  CHECK(reply.finish == Finish::length);
}

TEST_CASE_METHOD(Serving, "a cancelled reply can go on", "[generation]") {
  CAPTURE(cc);
  Generator generator = load();
  const int sequence = generator.open();
  generator.submit(sequence, sampled(600, 1));
  std::vector<int> tokens;
  while (generator.run([&](const Token& token) {
    tokens.push_back(token.id);
    generator.cancel(sequence + 64);  // Nobody has this number.
    if (tokens.size() == 5)
      std::async(std::launch::async, [&] { generator.cancel(sequence); }).get();
  })) {
  }
  CHECK(tokens.size() == 5);
  generator.submit(sequence, {.max_new = 15, .temperature = 1, .seed = 1});
  std::ranges::copy(finish_replies(generator).at(sequence).tokens, std::back_inserter(tokens));
  CHECK(tokens == alone(sampled(20, 1)));
}

TEST_CASE_METHOD(Serving, "bad requests harm nobody", "[generation]") {
  CAPTURE(cc);
  const auto reply = [&](bool disturbed) {
    Generator generator = load();
    const int first = generator.open();
    const int second = generator.open();
    const int third = generator.open();
    generator.submit(first, request(5, 1, 30));
    Replies replies;
    REQUIRE(generator.run(add_to(replies)));
    const auto refusal = [&](int sequence, const Request& bad) {
      return error_of([&] { generator.submit(sequence, bad); });
    };
    if (disturbed) {
      check_has(refusal(second, {.prompt = {5, 1003}}), "token id 1003, at place 1");
      check_has(refusal(second, {.prompt = {-1}}), "out of range");
      check_has(refusal(second, request(641, 1)), "past the context limit");
      check_has(refusal(second, {}), "empty");
      check_has(refusal(second, {.prompt = {1}, .temperature = NAN}), "temperature");
      check_has(refusal(first, request(1, 1)), "still replying");
      check_has(refusal(50, request(1, 1)), "not open");
      const int fourth = generator.open();
      for (const int sequence : {second, third}) generator.submit(sequence, request(1, 1, 640));
      check_has(refusal(fourth, request(1, 1, 640)), "the KV cache is full");
      generator.close(second);
      generator.cancel(third);
      generator.submit(fourth, request(600, 1, 1));
    }
    while (generator.run(add_to(replies))) {
    }
    return replies.at(first);
  };
  CHECK((reply(true) == reply(false)));
}

TEST_CASE_METHOD(Serving, "NaN logits end one reply", "[generation]") {
  CAPTURE(cc);
  Model changed;
  HostTensor& table = changed.tensor(kEmbeddingName);
  const Doubles values = to_doubles(table);
  table = tensor_of(table.info, [&](i64 i) { return i == 0 ? NAN : values[i]; });
  changed.save();
  Generator generator(plan, changed.folder(), {.device = on_device().device});
  const int bad = generator.open();
  const int good = generator.open();
  generator.submit(bad, {.prompt = {7, 0, 9}});
  generator.submit(good, request(20, 1));
  Replies replies;
  const auto finish = [&] {
    while (generator.run(add_to(replies))) {
    }
  };
  check_has(error_of<RunError>(finish), "sequence 0 has ended: the logits are NaN");
  finish();
  CHECK_FALSE(replies.contains(bad));
  check_reply(random_tokens(20, 1), replies.at(good));

  // The next owner of those pages must not see the NaNs that lie past its own tokens.
  generator.close(bad);
  const int next = generator.open();
  generator.submit(next, request(1, 2));
  check_reply(random_tokens(1, 2), finish_replies(generator).at(next));
}

}  // namespace mpk::test
