// Models whose sequences cannot be cut back, on each device: with a delta net, and with a window.
#include <algorithm>
#include <cmath>
#include <set>

#include "compiler/check/reference.h"
#include "runtime/serve/conversations.h"
#include "runtime/serve/service.h"
#include "tests/support/catch.h"
#include "tests/support/device.h"
#include "tests/support/model.h"

namespace mpk::test::recurrent {
namespace {

constexpr int kVocabulary = 200;
constexpr const char* kConfig = R"({"model_type": "qwen3_5_text", "vocab_size": 200,
  "hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2, "num_key_value_heads": 1,
  "head_dim": 32, "num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"],
  "linear_num_key_heads": 1, "linear_num_value_heads": 2, "linear_key_head_dim": 32,
  "linear_value_head_dim": 32})";
constexpr const char* kWindowConfig = R"({"model_type": "qwen2", "vocab_size": 200,
  "hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2, "num_key_value_heads": 1,
  "num_hidden_layers": 2, "layer_types": ["sliding_attention", "full_attention"],
  "use_sliding_window": true, "sliding_window": 30})";

std::vector<int> prompt_of(int length, int seed) {
  std::vector<int> tokens = random_tokens(length, seed);
  for (int& token : tokens) token %= kVocabulary;
  return tokens;
}

Plan hybrid_plan(const char* draft, bool slides) {
  const TempDir dir;
  std::ignore = dir.put("config.json", slides ? kWindowConfig : kConfig);
  CompileOptions options = device_options(each_rung());
  options.dims = {{"batch", 2}, {"context", 256}, {"cache", 384}};
  if (slides)
    options.dims = {{"batch", 2}, {"context", 256}, {"cache", 1024}, {"window_cache", 256}};
  options.draft = draft;
  return compile_model(dir / "", options);
}

struct Hybrid {
  explicit Hybrid(const char* draft = "lookup", bool slides = false)
      : plan(hybrid_plan(draft, slides)) {}

  /// Its heads forget slowly.
  [[nodiscard]] WeightSource weights() const {
    return [random = random_weights(plan)](const TensorInfo& weight) {
      return weight.name.ends_with("A_log") ? tensor_of(weight, [](i64) { return -5; })
                                            : random(weight);
    };
  }

  /// Those after the last token, when all are one prompt.
  Doubles fresh_logits(std::span<const int> tokens) {
    const int number = fresh.open();
    fresh.submit(number,
                 {.prompt = {tokens.begin(), tokens.end()}, .max_new = 1, .keep_logits = true});
    Replies replies;
    while (fresh.run(add_to(replies))) {
    }
    fresh.close(number);
    return replies[number].logits;
  }

  /// The reply's last token is a fresh run's choice, with that one's probability.
  void check_fresh(std::vector<int> tokens, Job& job) {
    News news;
    std::vector<Logprobs> scores;
    while (news.finish == Finish::not_yet) {
      news = job.take(std::chrono::seconds(1));
      std::ranges::copy(news.tokens, std::back_inserter(tokens));
      std::ranges::copy(news.logprobs, std::back_inserter(scores));
    }
    cached_tokens = news.cached_tokens;
    const Doubles logits = fresh_logits(std::span(tokens).first(tokens.size() - 1));
    double total = 0;
    for (const double logit : logits) total += std::exp(logit);
    CHECK(logits[tokens.back()] == Approx(std::ranges::max(logits)).margin(kRounding));
    REQUIRE(scores.back().top.size() == 20);
    for (const auto& [id, value] : scores.back().top)
      CHECK(value == Approx(logits[id] - std::log(total)).margin(kRounding));
  }

  /// Of a logit near 1, after two layers in bf16.
  static constexpr double kRounding = 0.05;
  Plan plan;
  GeneratorOptions place{.device = on_device().device};
  Conversations fresh{plan, weights(), {}, place};
  int cached_tokens = 0;
};

}  // namespace

TEST_CASE("recurrent state goes on from a prefix, and after it was set aside", "[recurrent]") {
  Hybrid model;
  Service service(model.plan, model.weights(), {}, model.place);
  const auto request = [](const std::vector<int>& prompt, int max_new) {
    return ServiceRequest{{.prompt = prompt, .max_new = max_new, .logprobs = 20}};
  };
  std::vector<int> prompt = prompt_of(140, 1);
  for (const auto& [changed, cached] : {std::pair{139, 0}, {130, 128}, {66, 0}, {67, 64}}) {
    CAPTURE(changed);
    prompt[changed] = (prompt[changed] + 1) % kVocabulary;
    model.check_fresh(prompt, *service.submit({request(prompt, 2)}).front());
    CHECK(model.cached_tokens == cached);
  }

  const std::array prompts{prompt_of(180, 2), prompt_of(120, 3)};
  const auto jobs = service.submit({request(prompts[0], 30), request(prompts[1], 30)});
  for (size_t i = 0; i < jobs.size(); ++i) model.check_fresh(prompts[i], *jobs[i]);
  service.close();
  CHECK(service.stats().preemptions > 0);
}

TEST_CASE("two sequences share the pages that their windows give back", "[window]") {
  Hybrid model("lookup", true);
  Service service(model.plan, model.weights(), {}, model.place);
  const auto request = [](const std::vector<int>& prompt, int max_new) {
    return ServiceRequest{{.prompt = prompt, .max_new = max_new, .logprobs = 20}};
  };
  std::vector<int> prompt = prompt_of(200, 1);
  for (const auto& [changed, cached] : {std::pair{199, 0}, {195, 192}, {130, 128}, {70, 0}}) {
    CAPTURE(changed);
    prompt[changed] = (prompt[changed] + 1) % kVocabulary;
    model.check_fresh(prompt, *service.submit({request(prompt, 2)}).front());
    CHECK(model.cached_tokens == cached);
  }
  const std::array prompts{prompt_of(110, 2), prompt_of(100, 3)};
  const auto jobs = service.submit({request(prompts[0], 110), request(prompts[1], 110)});
  for (size_t i = 0; i < jobs.size(); ++i) model.check_fresh(prompts[i], *jobs[i]);

  const std::array numbers{model.fresh.open(), model.fresh.open()};
  model.fresh.submit(numbers[0], {.prompt = prompt, .max_new = 1});
  check_has(error_of([&] { model.fresh.submit(numbers[1], {.prompt = prompt, .max_new = 1}); }),
            "its window_cache is 256");
}

TEST_CASE("rejected drafts and a cancelled reply leave no trace", "[recurrent]") {
  const auto [draft, slides] =
      GENERATE(table<const char*, bool>({{"lookup", false}, {"mtp", false}, {"lookup", true}}));
  Hybrid model(draft, slides);
  Conversations sequences(model.plan, model.weights(), {}, model.place);
  sequences.set_drafting(Drafting::Mode::always);
  // Between two tokens, many drafts are right by chance.
  Request request{.prompt = prompt_of(40, 1), .max_new = 70, .temperature = 2, .keep_logits = true};
  request.logit_bias = {{7, 100}, {9, 100}};
  std::vector<int> tokens = request.prompt;
  const int number = sequences.open();
  std::set<int> accepted;
  const auto hear = [&](const Token& token) {
    if (tokens.size() % 8 == 3) {
      CAPTURE(tokens.size());
      const Doubles logits(token.logits.begin(), token.logits.end());
      CHECK(compare(logits, model.fresh_logits(tokens), kVocabulary).passed());
    }
    tokens.push_back(token.id);
    accepted.insert(sequences.passes(number).accepted);
    if (tokens.size() == 90) sequences.cancel(number);
  };
  for (const size_t length : {90, 110}) {
    sequences.submit(number, request);
    while (sequences.run(hear)) {
    }
    CHECK(tokens.size() == length);
    request.prompt.clear();
    request.max_new = 20;
  }
  CHECK(sequences.passes(number).drafted > sequences.passes(number).accepted);
  CHECK((accepted.size() > 10 || !mpk::Model::of(model.plan).limits.looks_up));
}

}  // namespace mpk::test::recurrent
