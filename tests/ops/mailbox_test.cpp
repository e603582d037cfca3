// Tasks that poll their inputs.
#include <cmath>

#include "compiler/check/reference.h"
#include "tests/ops/cases/cases.h"
#include "tests/support/catch.h"
#include "tests/support/device.h"

namespace mpk::test {
namespace {

bool has_mailboxes(const Plan& plan) {
  return PlanData::of(plan).table.bytes_of(Buffer::mailbox) > 0;
}

}  // namespace

TEST_CASE("tasks that poll their inputs match the reference", "[mailbox]") {
  check_graphs(mailbox_cases(), [](const Plan& plan, const SessionOptions& options, int live) {
    CHECK(has_mailboxes(plan));
    CHECK(test_plan(plan, options, live).passed());
  });
}

TEST_CASE("a run sees nothing of the one before, and passes NaN on", "[mailbox]") {
  const GraphCase graph = mailbox_cases().front();
  const Plan plan = compile_text(graph.json, device_options(each_rung(), graph.workers));
  REQUIRE(has_mailboxes(plan));
  const auto run = [&](Harness& harness, double input, int live) {
    harness.load([&](const Value& value) {
      return tensor_of(value, [&](i64 i) {
        const double random = static_cast<double>(random_bits(value.index, i) % 201) / 1000 - 0.1;
        return value.kind == Value::input ? input * random : random;
      });
    });
    harness.run(live);
    Doubles outputs = to_doubles(harness.outputs()[0]);
    outputs.resize(outputs.size() / plan.batch() * live);
    return outputs;
  };
  Harness fresh(plan, on_device());
  Harness used(plan, on_device());
  const Doubles expected = run(fresh, 3, plan.batch());
  CHECK(run(used, -5, plan.batch()) != expected);
  CHECK(run(used, 3, plan.batch()) == expected);
  CHECK(std::isnan(run(used, NAN, 1)[0]));
  CHECK(run(used, 3, plan.batch()) == expected);
}

}  // namespace mpk::test
