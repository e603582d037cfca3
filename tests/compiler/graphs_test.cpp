// Graphs that strain the passes, on the host executor.

#include "tests/support/catch.h"
#include "tests/support/checks.h"

namespace mpk::test {

TEST_CASE("unusual graphs match the reference") {
  const std::vector<std::string> graphs{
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

}  // namespace mpk::test
