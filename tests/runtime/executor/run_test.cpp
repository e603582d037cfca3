// What both executors must do with a table.

#include "tests/ops/cases/cases.h"
#include "tests/support/catch.h"
#include "tests/support/device.h"

namespace mpk::test {

TEST_CASE("only live rows are written", "[rows]") {
  const int cc = each_rung();
  CAPTURE(cc);
  CompileOptions options = device_options(cc);
  // On a GPU, enough rows for several tiles.
  options.dims["batch"] = on_device().device == Device::gpu ? 200 : 8;
  const Plan plan = small_stack(options);
  for (const int rows : {0, 1, plan.batch() - 1}) check_passes(plan, on_device(), rows);
}

TEST_CASE("test mode names the operation of a skipped task", "[faults]") {
  const Plan plan = small_stack(device_options());
  // A task with no rows still signals, so the run ends normally.
  const Plan broken = altered(plan, [](PlanData& data) {
    data.table.tasks[data.table.operations[2].first_task].tile.rows = 0;
  });
  const TestReport report = test_plan(broken, on_device(), plan.batch());
  CHECK_FALSE(report.passed());
  check_has(report.first_divergence, R"("a", from layers[0].layers[0] at i=1)");
}

TEST_CASE("an endless wait is a named error, and the device works afterwards", "[faults]") {
  const int cc = each_rung();
  const bool polls = GENERATE(false, true);
  CAPTURE(cc, polls);
  const Plan plan = polls ? compile_text(mailbox_cases().front().json, device_options(cc, 5))
                          : small_stack(device_options(cc));
  const Table& table = PlanData::of(plan).table;
  REQUIRE((table.bytes_of(Buffer::mailbox) > 0) == polls);
  const int event = table.tasks[table.operations[3].first_task].wait;
  const int count = table.events[event];
  Harness harness(altered(plan, [&](PlanData& data) { ++data.table.events[event]; }), on_device());
  harness.load(random_data(1));
  const std::string message = error_of<RunError>([&] { harness.run(plan.batch()); });
  check_has(message, "layers[0].layers[4] at i=1");
  check_has(message, " on SM ");
  check_has(message, "event " + std::to_string(event) + ", which stands at " +
                         std::to_string(count) + " of " + std::to_string(count + 1));
  harness.session().load(table);
  harness.load(random_data(0));
  harness.run(plan.batch());
  Harness fresh(plan, on_device());
  CHECK(run_test(fresh, std::vector{random_data(0)}, plan.batch()).passed());
  CHECK((harness.outputs() == fresh.outputs()));
}

}  // namespace mpk::test
