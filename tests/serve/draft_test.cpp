// Speculation with lookup, on each device and rung.
#include <algorithm>
#include <numeric>
#include <set>

#include "compiler/check/reference.h"
#include "runtime/serve/conversations.h"
#include "runtime/serve/service.h"
#include "tests/support/catch.h"
#include "tests/support/device.h"
#include "tests/support/model.h"

namespace mpk::test {
namespace {

/// A model that counts: after token t, t + 1 is by far the likeliest, and the history decides the
/// rest. So a prompt can make drafts right as far as a test likes, and no token is a near tie.
struct Counting {
  Counting() {
    HostTensor& embedding = model.tensor(kEmbeddingName);
    const Doubles table = to_doubles(embedding);
    embedding = tensor_of(embedding.info, [&](i64 i) { return 4 * table[i]; });
    HostTensor& gain = model.tensor("model.norm.weight");
    gain = tensor_of(gain.info, [](i64) { return 1; });
    HostTensor& head = model.tensor(kHeadName);
    const i64 hidden = columns_of(head.info);
    head = tensor_of(head.info, [&](i64 i) {
      return table[(i + std::ssize(table) - hidden) % std::ssize(table)] / 4;
    });
    model.save();
  }

  [[nodiscard]] Plan plan(const std::string& draft) const {
    CompileOptions options = device_options(cc);
    options.dims = {{"batch", 3}, {"context", 256}, {"cache", 384}};
    options.draft = draft;
    return compile_model(model.folder(), options);
  }
  [[nodiscard]] WeightSource weights(const Plan& own) const {
    return checkpoint_weights(model.folder(), {}, mpk::Model::of(own).settings, own.weights());
  }
  [[nodiscard]] Conversations load(const std::string& draft) const {
    const Plan own = plan(draft);
    return {own, weights(own), {}, {.device = on_device().device}};
  }

  int cc = each_rung();
  Model model;
};

/// The tokens from `first` on, but for a wrong one after each of these runs, and then `first`
/// again.
std::vector<int> flawed_count(int first, const std::vector<int>& runs) {
  std::vector<int> tokens;
  for (const int run : runs) {
    for (int i = 0; i < run; ++i) tokens.push_back(first + static_cast<int>(tokens.size()));
    tokens.push_back(999);
  }
  tokens.insert(tokens.end(), {first, first + 1});
  return tokens;
}

struct Heard {
  Reply reply;
  Doubles logprobs;
  std::multiset<int> accepted;  ///< In each round.
};

/// Cancels it after `most` tokens.
Heard hear(Conversations& sequences, int number, const Request& request, size_t most = SIZE_MAX) {
  Heard heard;
  Replies replies;
  std::map<int, int> rounds;
  int drafted = 0;
  sequences.submit(number, request);
  while (sequences.run([&](const Token& token) {
    add_to(replies)(token);
    if (token.logprobs != nullptr) heard.logprobs.push_back(token.logprobs->logprob);
    const Passes& passes = sequences.passes(number);
    if (passes.drafted > drafted || rounds.contains(passes.steps)) ++rounds[passes.steps];
    drafted = passes.drafted;
    if (replies[number].tokens.size() == most) sequences.cancel(number);
  })) {
  }
  for (const auto& [step, tokens] : rounds) heard.accepted.insert(tokens - 1);
  heard.reply = replies[number];
  return heard;
}

}  // namespace

TEST_CASE_METHOD(Counting, "drafts of every accepted length leave the reply as it is", "[draft]") {
  Conversations plain = load("none");
  Conversations drafting = load("lookup");
  const auto both = [&](const Request& request, size_t most = SIZE_MAX) {
    std::array<Heard, 2> heard;
    for (size_t i = 0; Conversations* sequences : {&plain, &drafting}) {
      const int number = sequences->open();
      heard[i] = hear(*sequences, number, request, most);
      // A later turn must find the cache as the reply left it.
      if (most != SIZE_MAX)
        heard[i].reply = hear(*sequences, number, {.max_new = 3, .keep_logits = true}).reply;
      sequences->close(number);
      ++i;
    }
    CHECK(heard[0].accepted.empty());
    CHECK(heard[1].reply.tokens == heard[0].reply.tokens);
    CHECK(heard[1].reply.finish == heard[0].reply.finish);
    if (!heard[0].reply.logits.empty())
      CHECK(compare(heard[1].reply.logits, heard[0].reply.logits, Model::kVocabulary).passed());
    REQUIRE(heard[1].logprobs.size() == heard[0].logprobs.size());
    for (size_t i = 0; i < heard[0].logprobs.size(); ++i)
      CHECK(heard[1].logprobs[i] == Approx(heard[0].logprobs[i]).margin(0.05));
    return heard[1];
  };

  // The reply crosses two page edges.
  const Request count{.prompt = flawed_count(100, {3, 3, 4, 5, 6, 7, 8, 9, 10, 26}),
                      .max_new = 104,
                      .keep_logits = true};
  CHECK(both(count).accepted.contains(kLookupDrafts));
  // Where rounds start, and so how long they get, would otherwise follow from the GPU's size.
  drafting.set_drafting(Drafting::Mode::always);
  const Heard greedy = both(count);
  drafting.set_drafting(Drafting::Mode::where_it_pays);
  CHECK(greedy.reply.tokens.back() == 205);
  for (int length = 0; length <= kLookupDrafts; ++length) {
    CAPTURE(length);
    CHECK(greedy.accepted.contains(length));
  }

  const std::vector<int> right = flawed_count(100, {50});
  const Heard sampled =
      both({.prompt = right, .max_new = 40, .temperature = 2.2F, .seed = 3, .logprobs = 2});
  CHECK(sampled.accepted.size() > sampled.accepted.count(0));
  CHECK(both({.prompt = right, .max_new = 30, .stop_tokens = {113}}).reply.finish == Finish::eos);
  CHECK(both({.prompt = right, .max_new = 13}).reply.tokens.size() == 13);
  CHECK(both({.prompt = right, .max_new = 30}, 5).reply.tokens.front() == 107);
  std::vector<int> full(200, 7);
  std::ranges::copy(right, std::back_inserter(full));
  CHECK(both({.prompt = full, .max_new = 30}).reply.tokens.size() == 256 - full.size() + 1);

  // Token 7 leads by 1,000 and loses 150 each time, also within a round.
  const Heard penalised = both(
      {.prompt = {7, 7, 7, 7}, .max_new = 12, .frequency_penalty = 150, .logit_bias = {{7, 1000}}});
  CHECK(std::ranges::count(penalised.reply.tokens, 7) == 7);
  CHECK(penalised.accepted.contains(6));
  CHECK(both({.prompt = right, .max_new = 12, .bad_words = {{105, 106}}}).accepted.empty());
}

TEST_CASE_METHOD(Counting, "rounds go on for a while after a miss, and then stop", "[draft]") {
  Conversations drafting = load("lookup");
  // The reply has left the prompt's text for good after 19 tokens.
  const Heard heard =
      hear(drafting, drafting.open(), {.prompt = flawed_count(100, {20}), .max_new = 60});
  CHECK(heard.reply.tokens.back() == 161);
  CAPTURE(heard.accepted);
  CHECK(heard.accepted.contains(0));
  CHECK(heard.accepted.count(0) <= kMostRoundsAfterMiss);
}

TEST_CASE_METHOD(Counting, "several requests draft together in a cache that is too small",
                 "[draft]") {
  const Plan own = plan("");
  Service service(own, weights(own), {}, {.device = on_device().device});
  std::vector<ServiceRequest> requests;
  for (const int first : {100, 300, 500, 100})
    requests.push_back({{.prompt = flawed_count(first, {20, 38}), .max_new = 80}});
  requests[3].repeatable = true;
  const auto jobs = service.submit(requests);
  i64 accepted = 0;
  for (size_t i = 0; i < jobs.size(); ++i) {
    News news;
    std::vector<int> tokens;
    while (news.finish == Finish::not_yet) {
      news = jobs[i]->take(std::chrono::seconds(1));
      std::ranges::copy(news.tokens, std::back_inserter(tokens));
    }
    std::vector<int> expected(80);
    std::iota(expected.begin(), expected.end(), requests[i].prompt.back() + 1);
    CHECK(tokens == expected);
    CHECK((news.passes.accepted == 0) == requests[i].repeatable);
    accepted += news.passes.accepted;
  }
  service.close();
  CHECK(service.stats().accepted_tokens == accepted);
  CHECK(service.stats().preemptions > 0);
}

}  // namespace mpk::test
