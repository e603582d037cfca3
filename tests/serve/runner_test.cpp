// Mixed steps, on each device and rung.
#include "runtime/serve/runner.h"

#include "compiler/check/reference.h"
#include "tests/support/catch.h"
#include "tests/support/device.h"
#include "tests/support/model.h"

namespace mpk::test {

TEST_CASE("a step can decode, verify and prefill together", "[generation]") {
  Model model;
  CompileOptions options = device_options(each_rung());
  options.dims = {{"batch", 4}, {"context", 320}};
  const Plan plan = compile_model(model.folder(), options);
  constexpr int kRows = 128;
  Runner runner(
      plan, checkpoint_weights(model.folder(), {}, mpk::Model::of(plan).settings, plan.weights()),
      {.device = on_device().device});

  struct Case {
    int history, rows;
    std::vector<int> pages;
    std::vector<int> tokens = random_tokens(history + rows, rows);

    [[nodiscard]] StepPart part() const {
      return {std::span(tokens).subspan(history), history, pages, {}, {Sampling{}}};
    }
  };
  const std::array cases{Case{270, 1, {9, 3, 0, 12, 7}}, Case{62, 5, {1, 19}},
                         Case{100, 113, {4, 2, 11, 8}}};
  const auto step = [&](const std::vector<StepPart>& parts) {
    runner.launch(TableRole::mixed, kRows, parts);
    runner.finish();
  };
  const auto logits_of = [&](int sample) {
    const std::vector<float> logits = runner.logits(0, sample);
    CHECK(runner.await_token(0, sample) == std::ranges::max_element(logits) - logits.begin());
    return Doubles(logits.begin(), logits.end());
  };
  for (const Case& own : cases) {
    for (int start = 0; start < own.history; start += kRows) {
      const int rows = std::min(kRows, own.history - start);
      step({{std::span(own.tokens).subspan(start, rows), start, own.pages}});
    }
  }

  // The second part chooses no token, so the later ones' logits move up.
  const std::vector<int> tokens = random_tokens(9, 0);
  const std::array spare{5};
  step({cases[0].part(), {tokens, 0, spare}, cases[1].part(), cases[2].part()});
  const std::array together{logits_of(0), logits_of(1), logits_of(2)};
  for (size_t i = 0; i < cases.size(); ++i) {
    CAPTURE(i);
    step({cases[i].part()});
    CHECK(together[i] == logits_of(0));
    const Doubles expected = model.reference(cases[i].tokens);
    CHECK(compare(together[i], std::span(expected).last(Model::kVocabulary), Model::kVocabulary)
              .passed());
  }
}

}  // namespace mpk::test
