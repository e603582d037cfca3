#include "tests/support/checks.h"
#include "runtime/io/json.h"
#include "tests/support/catch.h"

namespace mpk::test {

TestReport test_plan(const Plan& plan, const SessionOptions& options, int live_rows) {
  Harness harness(plan, options);
  return run_test(harness, random_draws(harness.graph(), live_rows), live_rows);
}

void check_passes(const Plan& plan, const SessionOptions& options, int live_rows) {
  const TestReport report = test_plan(plan, options, live_rows);
  CAPTURE(live_rows, report.first_divergence);
  for (const Comparison& tensor : report.tensors) {
    CAPTURE(tensor.name, tensor.relative_l2(), tensor.worst_element, tensor.worst_row);
    CHECK(tensor.passed());
  }
  for (const Comparison& output : report.outputs) {
    CAPTURE(output.name, output.relative_l2(), output.worst_element, output.stray_write);
    CHECK(output.passed_as_a_whole());
    CHECK((output.reference_squares > 0 || live_rows == 0));
  }
}

void check_trace(const std::string& json, const Plan& plan) {
  const Table& table = PlanData::of(plan).table;
  std::vector<Json> tasks;
  double unexplained = 0;
  const Json trace = Json::parse(json);
  for (const Json& event : trace.at("traceEvents")) {
    if (event["ph"] != "X") continue;
    if (event["cat"] == "task") tasks.push_back(event);
    unexplained += event["dur"].get<double>() * (event["cat"] == "task" ? 1 : -1);
  }
  CHECK(std::abs(unexplained) < 0.01);
  REQUIRE(tasks.size() == table.tasks.size());
  std::vector<double> fired(table.events.size());
  int misplaced = 0;
  for (size_t t = 0; t < tasks.size(); ++t) {
    const Task& task = table.tasks[t];
    const double end = tasks[t]["ts"].get<double>() + tasks[t]["dur"].get<double>();
    misplaced += tasks[t]["tid"] != task.worker + 1 ||
                 tasks[t]["name"] != table.operations[task.operation].label ||
                 (task.wait != kNoEvent && end < fired[task.wait]);
    for (const int event : table.signals_of(task)) fired[event] = std::max(fired[event], end);
  }
  CHECK(misplaced == 0);
}

}  // namespace mpk::test
