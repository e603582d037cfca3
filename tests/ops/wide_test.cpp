// The tasks of a wide worker.
#include "compiler/check/reference.h"
#include "tests/ops/cases/cases.h"
#include "tests/support/catch.h"
#include "tests/support/device.h"

namespace mpk::test {
namespace {

void check_wide(const Plan& plan, const SessionOptions& options, int live_rows) {
  CHECK(PlanData::of(plan).config.wide);
  check_passes(plan, options, live_rows);
}

}  // namespace

TEST_CASE("wide products match the reference", "[wide]") {
  check_graphs(wide_product_cases(), check_wide);
}

TEST_CASE("prompt attention matches the reference", "[wide]") {
  check_graphs(prompt_attention_cases(), check_wide);
}

TEST_CASE("prompt attention matches the reference with each of its options", "[wide]") {
  check_graphs(attention_option_cases(true), check_wide);
}

TEST_CASE("prompt attention matches the reference with an FP8 cache", "[wide]") {
  check_graphs(fp8_cache_cases(true), check_wide);
}

TEST_CASE("a wide product's bits do not depend on how many rows are live", "[wide]") {
  const GraphCase graph = wide_product_cases().front();
  Harness harness(compile_text(graph.json, device_options(each_rung(), graph.workers)),
                  on_device());
  harness.load(random_data(0));
  const auto first_rows = [&](int live_rows) {
    harness.run(live_rows);
    const HostTensor output = harness.outputs()[1];
    Doubles values = to_doubles(output);
    values.resize(20 * columns_of(output.info));
    return values;
  };
  const Doubles few = first_rows(20);
  CHECK(std::ranges::count(few, 0) < 10);
  for (const int live_rows : {90, 600, 1030}) CHECK((first_rows(live_rows) == few));
}

}  // namespace mpk::test
