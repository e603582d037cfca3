// Requests that stand alone, on each device.
#include "runtime/serve/service.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/check/reference.h"
#include "tests/support/catch.h"
#include "tests/support/device.h"
#include "tests/support/model.h"

namespace mpk::test {
namespace {

News await_reply(Job& job) {
  News all;
  while (all.finish == Finish::not_yet) {
    const News news = job.take(std::chrono::seconds(1));
    std::ranges::copy(news.tokens, std::back_inserter(all.tokens));
    std::ranges::copy(news.logprobs, std::back_inserter(all.logprobs));
    std::ranges::copy(news.prompt_logprobs, std::back_inserter(all.prompt_logprobs));
    all.finish = news.finish;
    all.cached_tokens = news.cached_tokens;
  }
  return all;
}

ServiceRequest scored(int length, int seed, int max_new) {
  return {{.prompt = random_tokens(length, seed), .max_new = max_new, .logprobs = 3}};
}

Doubles values_of(const std::vector<Logprobs>& scores) {
  Doubles values;
  for (const Logprobs& entry : scores) {
    values.push_back(entry.logprob);
    for (const auto& [id, value] : entry.top) values.push_back(value);
  }
  return values;
}

/// A small model with room for four sequences and six pages.
struct Served {
  [[nodiscard]] std::unique_ptr<Service> load() const {
    CompileOptions options = device_options(cc);
    options.dims = {{"batch", 4}, {"cache", 384}};
    const Plan plan = compile_model(model.folder(), options);
    return std::make_unique<Service>(
        plan, checkpoint_weights(model.folder(), {}, mpk::Model::of(plan).settings, plan.weights()),
        std::vector<int>(), GeneratorOptions{.device = on_device().device});
  }

  /// `scores` are of the last of `tokens`.
  void check_scores(std::vector<int> tokens, const std::vector<Logprobs>& scores) const {
    const std::vector<int> scored(tokens.end() - std::ssize(scores), tokens.end());
    tokens.pop_back();
    const Doubles logits = model.reference(tokens);
    auto rows = std::span(logits).last(scores.size() * Model::kVocabulary);
    for (size_t i = 0; i < scores.size(); ++i, rows = rows.subspan(Model::kVocabulary)) {
      CAPTURE(i);
      Doubles row(rows.begin(), rows.begin() + Model::kVocabulary);
      const double total = std::log(std::transform_reduce(row.begin(), row.end(), 0.0, std::plus{},
                                                          [](double x) { return std::exp(x); }));
      const auto near = [&](double logit) { return Approx(logit - total).margin(kRounding); };
      CHECK(scores[i].token == scored[i]);
      CHECK(scores[i].logprob == near(row[scored[i]]));
      for (const auto& [id, value] : scores[i].top) CHECK(value == near(row.at(id)));
      std::ranges::sort(row, std::greater{});
      CHECK(scores[i].top.at(2).second == near(row[2]));
    }
  }

  void check_reply(const ServiceRequest& request, const News& reply) const {
    REQUIRE(std::ssize(reply.logprobs) == request.max_new);
    std::vector<int> tokens = request.prompt;
    std::ranges::copy(reply.tokens, std::back_inserter(tokens));
    check_scores(tokens, reply.logprobs);
  }

  /// Of a logit near 1, after two layers in bf16.
  static constexpr double kRounding = 0.05;
  int cc = each_rung();
  Model model;
};

News reply_to(Service& service, const ServiceRequest& request) {
  return await_reply(*service.submit({request}).front());
}

}  // namespace

TEST_CASE_METHOD(Served, "a second request reuses a prefix, unless its salt differs", "[service]") {
  const auto service = load();
  ServiceRequest request = scored(140, 1, 3);
  CHECK(reply_to(*service, request).cached_tokens == 0);
  request.prompt[135] = 7;
  const News second = reply_to(*service, request);
  CHECK(second.cached_tokens == 128);
  check_reply(request, second);
  request.cache_salt = "other";
  CHECK(reply_to(*service, request).cached_tokens == 0);
}

TEST_CASE_METHOD(Served, "in a full cache all requests end, and repeatable ones keep their bits",
                 "[service]") {
  const auto service = load();
  std::vector requests{scored(125, 1, 12), scored(60, 2, 12), scored(58, 3, 12), scored(30, 4, 5),
                       scored(1, 5, 2)};
  requests[0].max_new = 20;
  requests[2].repeatable = true;
  requests[2].temperature = 1;
  requests[2].frequency_penalty = -2;
  const auto jobs = service->submit(requests);
  std::vector<News> replies;
  for (size_t i = 0; i < jobs.size(); ++i)
    check_reply(requests[i], replies.emplace_back(await_reply(*jobs[i])));
  CHECK(service->stats().preemptions > 0);
  const News alone = reply_to(*service, requests[2]);
  CHECK(alone.tokens == replies[2].tokens);
  CHECK(values_of(alone.logprobs) == values_of(replies[2].logprobs));
}

TEST_CASE_METHOD(Served, "a prompt can be scored", "[service]") {
  const auto service = load();
  ServiceRequest request = scored(70, 1, 0);
  request.prompt_logprobs = 20;
  const News news = reply_to(*service, request);
  CHECK(news.tokens.empty());
  REQUIRE(news.prompt_logprobs.size() == 69);
  CHECK(news.prompt_logprobs.back().top.size() == 20);
  check_scores(request.prompt, news.prompt_logprobs);
}

TEST_CASE_METHOD(Served, "biases, penalties and masks decide the tokens", "[service]") {
  const auto service = load();
  const auto tokens = [&](Request request) {
    request.prompt = {9, 2};
    request.max_new = 6;
    request.logit_bias = {{1, 400}, {2, 300}, {3, 200}, {4, 100}};
    return reply_to(*service, {request}).tokens;
  };
  CHECK(tokens({}) == std::vector{1, 1, 1, 1, 1, 1});
  CHECK(tokens({.repetition_penalty = 8}) == std::vector{1, 3, 4, 1, 1, 1});
  CHECK(tokens({.presence_penalty = 250}) == std::vector{1, 2, 3, 1, 1, 1});
  CHECK(tokens({.frequency_penalty = 70}) == std::vector{1, 1, 2, 1, 2, 3});
  CHECK(tokens({.first_suppressed = {1}}) == std::vector{2, 1, 1, 1, 1, 1});
  CHECK(tokens({.bad_words = {{1, 1}, {2}}}) == std::vector{1, 3, 1, 3, 1, 3});
  CHECK(tokens({.no_repeat_ngram = 2}) == std::vector{1, 1, 2, 2, 3, 1});
  CHECK(tokens({.stop_tokens = {1}, .min_new = 3}) == std::vector{2, 2, 2, 1});
  const auto counts_up = [](std::optional<int> previous, std::span<u32> mask) {
    std::ranges::fill(mask, 0);
    const int next = previous.value_or(997) + 1;
    mask[next % Model::kVocabulary / 32] = 1U << next % Model::kVocabulary % 32;
  };
  CHECK(tokens({.temperature = 1, .constraint = counts_up}) ==
        std::vector{998, 999, 1000, 1001, 1002, 0});
}

TEST_CASE_METHOD(Served, "one request's trouble harms no other", "[service]") {
  HostTensor& embedding = model.tensor(kEmbeddingName);
  const Doubles values = to_doubles(embedding);
  embedding = tensor_of(embedding.info, [&](i64 i) { return i == 0 ? NAN : values[i]; });
  model.save();
  const auto service = load();
  std::vector requests(4, scored(10, 1, 8));
  std::ranges::replace(requests[3].prompt, 0, 1);
  requests[0].prompt.assign(130, 0);
  requests[1].constraint = [](std::optional<int> previous, std::span<u32> /*mask*/) {
    if (previous) throw RunError("a broken grammar");
  };
  requests[2].max_new = 300;
  const auto jobs = service->submit(requests);
  jobs[2]->cancelled = true;
  CHECK_THROWS_WITH(await_reply(*jobs[0]), Catch::Contains("NaN"));
  CHECK_THROWS_WITH(await_reply(*jobs[1]), Catch::Contains("a broken grammar"));
  check_reply(requests[3], await_reply(*jobs[3]));
  // These take the pages that the NaNs were left in.
  const ServiceRequest later = scored(330, 2, 2);
  check_reply(later, reply_to(*service, later));

  const auto last = service->submit({scored(5, 1, 300), scored(300, 3, 80)});
  service->close();
  CHECK_THROWS_WITH(await_reply(*last[1]), Catch::Contains("closed"));
  CHECK_THROWS_WITH(service->submit({later}), Catch::Contains("closed"));
}

}  // namespace mpk::test
