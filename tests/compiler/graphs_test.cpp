// Compiled graphs against the reference, and the reference against formulas.
#include <cmath>

#include "compiler/check/reference.h"
#include "runtime/plan/ladder.h"
#include "tests/support/catch.h"
#include "tests/support/choice_checks.h"
#include "tests/support/decoder_graphs.h"
#include "tests/support/executor_checks.h"

namespace mpk::test {

TEST_CASE("random graphs match the reference in random legal orders") {
  for (int seed = 0; seed < 224; ++seed) {
    const GraphCase graph = random_case(seed);
    CAPTURE(seed, graph.workers, graph.json);
    CompileOptions options = host_options(graph.workers);
    options.cc = ladder()[seed / 3 % ladder().size()].cc;
    check_passes(compile_text(graph.json, options), {.device = Device::cpu, .order_seed = seed},
                 graph.live_rows);
  }
}

TEST_CASE("the decoder's ops match the reference in random legal orders") {
  u64 seed = 0;
  for (const GraphCase& graph : decoder_cases()) {
    CAPTURE(graph.json);
    check_passes(compile_text(graph.json, host_options(graph.workers)),
                 {.device = Device::cpu, .order_seed = ++seed}, graph.live_rows);
  }
}

TEST_CASE("the plain ops match the reference") {
  for (const GraphCase& graph : plain_op_cases()) {
    check_passes(compile_text(graph.json, host_options(graph.workers)),
                 {.device = Device::cpu, .order_seed = 1}, graph.live_rows);
  }
}

TEST_CASE("argmax and sampling at the edges") { check_edge_choices(host_options(7), Device::cpu); }

TEST_CASE("sampled frequencies follow the distribution") {
  check_sampled_frequencies(host_options(7), Device::cpu);
}

TEST_CASE("unusual graphs match the reference") {
  const std::vector<std::string> graphs{
      large_f16_norm_graph(), tile_shapes_graph(3),
      // Ranks 1 and 3, weights as activations, outputs that no layer computes, a dead layer.
      R"({"version": 1,
        "inputs": {"x": {"shape": [2, 3, 40]}, "v": {"shape": [40]}},
        "weights": {"w.{i}": {"shape": [40, 40]}, "g": {"shape": [40]}},
        "layers": [{"op": "linear", "input": "x", "weight": "w.7", "output": "y"},
                   {"op": "linear", "input": "v", "weight": "w.7", "residual": "g", "output": "u"},
                   {"op": "linear", "input": "w.7", "weight": "w.7", "output": "square"},
                   {"op": "residual", "input": "y", "residual": "y", "output": "dead"}],
        "outputs": ["y", "u", "square", "x", "g"]})",
      // The second linear shares the first one's input, but cannot run beside it.
      R"({"version": 1, "inputs": {"x": {"shape": [5, 96]}}, "weights": {"w": {"shape": [96, 96]}},
        "layers": [{"op": "linear", "input": "x", "weight": "w", "output": "a"},
                   {"op": "linear", "input": "x", "weight": "w", "residual": "a", "output": "b"},
                   {"op": "silu_mul", "gate": "b", "up": "b", "output": "c"}],
        "outputs": ["c"]})"};
  for (const std::string& graph : graphs) {
    CAPTURE(graph);
    const Plan plan = compile_text(graph, host_options(7));
    for (const int rows : {1, plan.batch()}) check_passes(plan, {.device = Device::cpu}, rows);
  }
}

TEST_CASE("a deep residual stream is rounded once") {
  CompileOptions options = host_options(7, {{"layers", 300}, {"hidden", 64}, {"inter", 64}});
  const TestReport report = test_plan(small_stack(options), {.device = Device::cpu}, 8);
  CHECK(report.outputs[0].relative_l2() < 3e-3);
}

TEST_CASE("the reference follows the formulas") {
  const Graph graph = read_graph(contents(shipped("mlp_stack")),
                                 {{"layers", 1}, {"batch", 1}, {"hidden", 2}, {"inter", 1}});
  const DataSource data = random_data(3);
  const auto given = [&](int layer, const char* field) {
    return to_doubles(data(graph.values[graph.layers[layer][field]]));
  };
  const Doubles x = given(0, "input");
  const Doubles gain = given(0, "weight");
  const double rms = std::sqrt((x[0] * x[0] + x[1] * x[1]) / 2 + 1e-6);
  const auto project = [&](const Doubles& w) {
    return (x[0] * gain[0] * w[0] + x[1] * gain[1] * w[1]) / rms;
  };
  const double gate = project(given(1, "weight"));
  const double change =
      gate / (1 + std::exp(-gate)) * project(given(2, "weight")) * given(4, "weight")[1];
  const double result = evaluate(graph, data, graph.outputs).at(graph.outputs[0])[1];
  CHECK(std::abs((result - x[1]) / change - 1) < 1e-6);
}

TEST_CASE("random data has the spread that was asked for") {
  Value value{{"w", DType::f32, {1000, 1000}}};
  value.spread = 0.25;
  double sum = 0;
  double squares = 0;
  for (const double x : to_doubles(random_data(0)(value))) {
    sum += x;
    squares += x * x;
  }
  CHECK(std::abs(sum / 1e6) < 0.002);
  CHECK(std::abs(std::sqrt(squares / 1e6) - 0.25) < 0.003);
  CHECK((random_data(0)(value) == random_data(0)(value)));
  CHECK_FALSE((random_data(0)(value) == random_data(1)(value)));
}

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

TEST_CASE("test mode sees a write to a row that is not live") {
  const Plan broken = altered(small_stack(), [](PlanData& data) {
    for (Operation& operation : data.table.operations) operation.rows_per_item = 2;
  });
  CHECK(test_plan(broken, {.device = Device::cpu}, 2).outputs[0].stray_write);
}

}  // namespace mpk::test
