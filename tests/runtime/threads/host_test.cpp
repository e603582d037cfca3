// The host executor on its threads.
#include <algorithm>
#include <array>
#include <future>

#include "tests/ops/cases/cases.h"
#include "tests/support/catch.h"
#include "tests/support/checks.h"

namespace mpk::test {
namespace {

const SessionOptions kHost{.device = Device::cpu};

}  // namespace

TEST_CASE("threads match the reference on random graphs") {
  for (int seed = 1000; seed < 1012; ++seed) {
    const GraphCase graph = random_case(seed);
    CAPTURE(seed, graph.json);
    check_passes(compile_text(graph.json, host_options(graph.workers)), kHost, graph.live_rows);
  }
}

TEST_CASE("every legal order gives the same bits") {
  const Plan plan = small_stack();
  const auto outputs = [&](std::optional<u64> seed) {
    Harness harness(plan, {.device = Device::cpu, .order_seed = seed});
    harness.load(random_data(0));
    harness.run(plan.batch());
    return harness.outputs();
  };
  const auto expected = outputs(std::nullopt);
  for (u64 seed = 0; seed < 3; ++seed) CHECK((outputs(seed) == expected));
}

TEST_CASE("random orders expose a dropped wait") {
  const Plan broken = altered(small_stack(), [](PlanData& data) {
    for (Task& task : data.table.tasks) task.wait = task.operation == 1 ? kNoEvent : task.wait;
  });
  CHECK(std::ranges::any_of(std::array{0, 1, 2}, [&](u64 seed) {
    return !test_plan(broken, {.device = Device::cpu, .order_seed = seed}, broken.batch()).passed();
  }));
}

TEST_CASE("two threads can share a plan") {
  const Plan plan = small_stack();
  auto other = std::async(std::launch::async, [&] { return test_plan(plan, kHost, 8); });
  CHECK(test_plan(plan, kHost, 8).passed());
  CHECK(other.get().passed());
}

}  // namespace mpk::test
