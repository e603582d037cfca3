// What test mode passes and fails.
#include <array>
#include <cmath>

#include "compiler/check/reference.h"
#include "runtime/io/json.h"
#include "tests/support/catch.h"
#include "tests/support/checks.h"

namespace mpk::test {
namespace {

/// Gated MLP blocks with no residual, through which rounding errors grow quickly.
Plan gated_chain(int blocks) {
  return compile_text(R"({"version": 1, "dims": {"blocks": 1}, "inputs": {"x": {"shape": [8, 64]}},
    "weights": {"a{i}": {"shape": [128, 64]}, "b{i}": {"shape": [64, 64]}, "g": {"shape": [64]}},
    "layers": [{"repeat": "blocks", "layers": [
      {"op": "rmsnorm", "input": "x", "weight": "g", "output": "n"},
      {"op": "linear", "input": "n", "weight": "a{i}", "output": "h"},
      {"op": "silu_mul", "input": "h", "output": "m"},
      {"op": "linear", "input": "m", "weight": "b{i}", "output": "x"}]}],
    "outputs": ["x"]})",
                      host_options(3, {{"blocks", blocks}}));
}

/// A plan whose table was compiled from one graph, but which claims to compute another.
Plan posing_as(const Json& claimed, const Json& compiled) {
  return altered(compile_text(compiled.dump(), host_options(3)),
                 [&](PlanData& data) { data.source = claimed.dump(); });
}

/// Random data, in which `change` gives each element of one tensor from its index and its value.
DataSource with_changed(const std::string& name, const std::function<double(i64, double)>& change) {
  return [=](const Value& value) {
    if (value.name != name) return random_data(0)(value);
    const Doubles drawn = to_doubles(random_data(0)(value));
    return tensor_of(value, [&](i64 i) { return change(i, drawn[i]); });
  };
}

TestReport test_on(const Plan& plan, const DataSource& data) {
  Harness harness(plan, {.device = Device::cpu});
  return run_test(harness, std::array{data}, plan.batch());
}

}  // namespace

TEST_CASE("the comparison rejects zeros, a NaN and one wrong element") {
  const Doubles reference = to_doubles(random_data(0)({{"y", DType::f32, {8, 4096}}}));
  const auto after = [&](const std::function<void(Doubles&)>& change) {
    Doubles actual = reference;
    change(actual);
    return compare(actual, reference, 4096);
  };
  CHECK(after([](Doubles& y) { y[5] *= 1.004; }).passed());
  CHECK_FALSE(after([](Doubles& y) { y.assign(y.size(), 0); }).passed());
  CHECK_FALSE(after([](Doubles& y) { y[5] = NAN; }).passed());
  const Comparison one_wrong = after([](Doubles& y) { y[5] += 0.4; });
  CHECK(one_wrong.relative_l2() < kRelativeL2Bound);
  CHECK_FALSE(one_wrong.passed());
}

TEST_CASE("test mode takes an infinity for a mask, which must match") {
  const double mask = -INFINITY;
  const std::array reference{1.0, mask};
  CHECK(compare(reference, reference, 2).passed());
  for (const auto& wrong : {std::array{1.0, 0.0}, {1.0, -mask}, {0.0, mask}, {mask, mask}}) {
    CHECK_FALSE(compare(wrong, reference, 2).passed());
  }
}

TEST_CASE("a NaN passes only where the reference has one") {
  const double nan = NAN;
  const std::array reference{1.0, nan};
  CHECK(compare(reference, reference, 2).passed());
  for (const auto& wrong : {std::array{1.0, 0.0}, {1.0, INFINITY}, {nan, nan}, {0.0, nan}}) {
    CHECK_FALSE(compare(wrong, reference, 2).passed());
  }
  const TestReport report = test_on(
      gated_chain(2), with_changed("x", [&](i64 i, double x) { return i == 70 ? nan : x; }));
  CHECK(report.passed());
  CHECK(report.outputs[0].reference_squares > 0);
}

TEST_CASE("test mode fails a small row that is wrong, however narrow") {
  for (const int width : {1, 4, 64}) {
    CAPTURE(width);
    Json graph = Json::parse(R"({"version": 1, "inputs": {"x": {"shape": [64, 256]}},
      "weights": {"g": {"shape": [256]}},
      "layers": [{"op": "rmsnorm", "input": "x", "weight": "g", "eps": 1e-6, "output": "n"},
                 {"op": "linear", "input": "n", "weight": "w", "output": "y"}],
      "outputs": ["y"]})");
    graph["weights"]["w"]["shape"] = {width, 256};
    // This makes a row 14% too small if it is far below epsilon, and leaves the others alone.
    Json wrong = graph;
    wrong["layers"][0]["eps"] = 1.35e-6;
    const DataSource data =
        with_changed("x", [](i64 i, double x) { return i / 256 == 5 ? x * 1e-5 : x; });
    CHECK(test_on(posing_as(graph, graph), data).passed());
    const TestReport report = test_on(posing_as(graph, wrong), data);
    CHECK(report.outputs[0].passed_as_a_whole());
    CHECK_FALSE(report.passed());
  }
}

TEST_CASE("test mode passes rows that are small because they cancel or underflow") {
  const Plan narrow = compile_text(R"({"version": 1, "inputs": {"x": {"shape": [2000, 64]}},
    "weights": {"g": {"shape": [64]}, "w": {"shape": [1, 64]}},
    "layers": [{"op": "rmsnorm", "input": "x", "weight": "g", "output": "n"},
               {"op": "linear", "input": "n", "weight": "w", "output": "y"}],
    "outputs": ["y"]})",
                                   host_options(3));
  CHECK(test_on(narrow, random_data(0)).passed());

  const Plan tiny =
      compile_text(R"({"version": 1, "dtype": "f16", "inputs": {"x": {"shape": [4, 64]}},
    "layers": [{"op": "scale", "input": "x", "factor": 1e-3, "output": "y"}], "outputs": ["y"]})",
                   host_options(3));
  CHECK(test_on(tiny, with_changed("x", [](i64 i, double x) { return i < 64 ? x * 1e-4 : x; }))
            .passed());
}

TEST_CASE("test mode passes a difference that only the f32 residual keeps") {
  const Plan plan = compile_text(R"({"version": 1, "inputs": {"x": {"shape": [4, 64]}},
    "layers": [{"op": "scale", "input": "x", "factor": 1.01, "output": "a"},
               {"op": "scale", "input": "x", "factor": -1, "output": "b"},
               {"op": "residual", "input": "b", "residual": "a", "output": "y"}],
    "outputs": ["y"]})",
                                 host_options(3));
  CHECK(test_on(plan, random_data(0)).passed());
}

TEST_CASE("a deep graph has the bounds of a shallow one") {
  const Plan plan = gated_chain(30);
  const TestReport report = test_on(plan, random_data(0));
  CHECK(report.passed());
  CHECK(report.tensors.size() == 60);
  CHECK_FALSE(report.outputs[0].passed_as_a_whole());

  // One operation in the middle reads the weights of the block before.
  const Plan wrong = altered(plan, [](PlanData& data) {
    data.table.operations[41].operands[1] = data.table.operations[39].operands[1];
  });
  check_has(test_on(wrong, random_data(0)).first_divergence, "at i=20");
}

TEST_CASE("test mode fails zeros, and an error that a residual hides") {
  const Json graph = Json::parse(R"({"version": 1,
    "inputs": {"x": {"shape": [130, 64]}, "big": {"shape": [130, 64], "std": 1000}},
    "weights": {"w": {"shape": [64, 64]}},
    "layers": [{"op": "scale", "input": "x", "factor": 2, "output": "s"},
               {"op": "linear", "input": "s", "weight": "w", "residual": "big", "output": "y"}],
    "outputs": ["y"]})");
  for (const double factor : {0.0, 2.03}) {
    Json wrong = graph;
    wrong["layers"][0]["factor"] = factor;
    const TestReport report = test_on(posing_as(graph, wrong), random_data(0));
    CHECK(report.outputs[0].passed());
    check_has(report.first_divergence, R"("s", from layers[0])");
  }
}

TEST_CASE("test mode judges the outputs of a run that only its events order") {
  const Plan unordered = altered(small_stack(), [](PlanData& data) {
    for (Task& task : data.table.tasks) task.wait = kNoEvent;
  });
  CHECK_FALSE(test_plan(unordered, {.device = Device::cpu, .order_seed = 1}, 8).passed());
}

TEST_CASE("a run by operations runs each task once") {
  const Plan plan = compile_file(shipped("qwen3_moe"), host_options(7));
  Harness harness(plan, {.device = Device::cpu});
  harness.load(random_data(0));
  harness.run(plan.batch());
  const std::vector<HostTensor> expected = harness.outputs();
  size_t tasks = 0;
  harness.run_by_operation(plan.batch(), [&](const Operation& /*operation*/) {
    tasks += harness.session().times().size();
  });
  CHECK(tasks == PlanData::of(plan).table.tasks.size());
  CHECK((harness.outputs() == expected));
}

TEST_CASE("the reference's work grows no faster than the layers, with routers too") {
  const auto reads = [](int layers) {
    int count = 0;
    const DataSource counting = [&](const Value& value) {
      ++count;
      return random_data(0)(value);
    };
    CHECK(
        test_on(compile_file(shipped("qwen3_moe"), host_options(7, {{"layers", layers}})), counting)
            .passed());
    return count;
  };
  CHECK(reads(12) <= 4 * reads(3));
}

TEST_CASE("test mode sees a write to a row that is not live") {
  const Plan broken = altered(small_stack(), [](PlanData& data) {
    for (Operation& operation : data.table.operations) operation.rows_per_item = 2;
  });
  CHECK(test_plan(broken, {.device = Device::cpu}, 2).outputs[0].stray_write);
}

TEST_CASE("test mode follows untouched rows through conversions") {
  const Plan plan = compile_text(R"({"version": 1,
    "inputs": {"x": {"shape": [4, 5, 64]}, "counts": {"shape": [4], "dtype": "i32"}},
    "weights": {"w": {"shape": [4, 32, 64]}},
    "layers": [{"op": "grouped_linear", "input": "x", "weight": "w", "counts": "counts", "output": "y"},
               {"op": "cast", "input": "y", "dtype": "f32", "output": "wide"},
               {"op": "quantize", "input": "y", "dtype": "fp8_e4m3", "output": "narrow"}],
    "outputs": ["wide", "narrow"]})",
                                 host_options(7));
  check_passes(plan, {.device = Device::cpu}, 4);
}

}  // namespace mpk::test
