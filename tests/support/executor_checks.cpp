#include "tests/support/executor_checks.h"

#include "runtime/io/json.h"
#include "tests/support/catch.h"

namespace mpk::test {

TestReport test_plan(const Plan& plan, const SessionOptions& options, int live_rows) {
  Harness harness(plan, options);
  return run_test(harness, random_draws(harness.graph(), live_rows), live_rows);
}

void check_passes(const Plan& plan, const SessionOptions& options, int live_rows) {
  const TestReport report = test_plan(plan, options, live_rows);
  for (const Comparison& output : report.outputs) {
    CAPTURE(output.name, output.relative_l2(), output.worst_element, output.stray_write);
    CAPTURE(live_rows, report.first_divergence);
    CHECK(output.passed());
    CHECK((output.reference_squares > 0 || live_rows == 0));
  }
}

void check_skipped_task_is_caught(const Plan& plan, Device device) {
  // A task with no rows still signals, so the run ends normally.
  const Plan broken = altered(plan, [](PlanData& data) {
    data.table.tasks[data.table.operations[2].first_task].tile.rows = 0;
  });
  const TestReport report = test_plan(broken, {.device = device}, plan.batch());
  CHECK_FALSE(report.passed());
  check_has(report.first_divergence, R"("a", from layers[0].layers[0] at i=1)");
}

void check_endless_wait_is_named(const Plan& plan, Device device) {
  const Table& table = PlanData::of(plan).table;
  const int event = table.tasks[table.operations[3].first_task].wait;
  const int count = table.events[event];
  Harness harness(altered(plan, [&](PlanData& data) { ++data.table.events[event]; }),
                  {.device = device});
  harness.load(random_data(0));
  const std::string message = error_of<RunError>([&] { harness.run(plan.batch()); });
  check_has(message, "layers[0].layers[4] at i=1");
  check_has(message, " on SM ");
  check_has(message, "event " + std::to_string(event) + ", which stands at " +
                         std::to_string(count) + " of " + std::to_string(count + 1));
  harness.session().load(table);
  harness.run(plan.batch());
  Harness fresh(plan, {.device = device});
  CHECK(run_test(fresh, std::vector{random_data(0)}, plan.batch()).passed());
  CHECK((harness.outputs() == fresh.outputs()));
}

void check_bad_indices_are_named(const CompileOptions& options, Device device) {
  Harness harness(compile_file(shipped("qwen3"), options), {.device = device});
  for (const std::string name : {"tokens", "positions", "pages"}) {
    harness.load([&](const Value& value) {
      return value.name == name ? tensor_of(value, [](i64) { return 99'999; })
                                : random_data(0)(value);
    });
    check_has(error_of<RunError>([&] { harness.run(4); }), "99999, which is out of range");
  }
  // A negative position is no error, however far below zero.
  const DataSource skipping = [](const Value& value) {
    if (value.name != "positions") return random_data(0)(value);
    return tensor_of(value, [](i64 i) { return std::array{INT32_MIN, 70, -1, 0}[i % 4]; });
  };
  CHECK(run_test(harness, std::vector{skipping, random_data(0)}, 4).passed());
}

void check_live_rows(const Plan& plan, Device device) {
  for (const int rows : {0, 1, plan.batch() - 1}) check_passes(plan, {.device = device}, rows);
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

std::string tile_shapes_graph(int batch) {
  Json graph{{"version", 1}};
  for (const int width : {8, 16, 24, 32, 48, 64, 104, 128, 192, 256}) {
    const std::string id = std::to_string(width);
    graph["inputs"]["x" + id] = {{"shape", {batch, 1208}}};
    graph["inputs"]["r" + id] = {{"shape", {batch, width}}};
    graph["weights"]["g" + id] = {{"shape", {1208}}};
    graph["weights"]["w" + id] = {{"shape", {width, 1208}}};
    graph["weights"]["b" + id] = {{"shape", {width}}};
    graph["layers"].push_back(
        {{"op", "rmsnorm"}, {"input", "x" + id}, {"weight", "g" + id}, {"output", "n"}});
    graph["layers"].push_back({{"op", "linear"},
                               {"input", "n"},
                               {"weight", "w" + id},
                               {"bias", "b" + id},
                               {"residual", "r" + id},
                               {"output", "y" + id}});
    graph["outputs"].push_back("y" + id);
  }
  return graph.dump();
}

std::string large_f16_norm_graph() {
  return R"({"version": 1,
    "inputs": {"x": {"shape": [4, 512], "dtype": "f16", "std": 8000}},
    "weights": {"g": {"shape": [512], "dtype": "f16", "std": 30},
                "w": {"shape": [64, 512], "dtype": "f16"}},
    "layers": [{"op": "rmsnorm", "input": "x", "weight": "g", "output": "n"},
               {"op": "linear", "input": "n", "weight": "w", "output": "y"}],
    "outputs": ["y"]})";
}

}  // namespace mpk::test
