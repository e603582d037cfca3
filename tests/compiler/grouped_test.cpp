// Grouped linears and experts on the host executor.
#include <set>

#include "tests/support/catch.h"
#include "tests/support/grouped_checks.h"

namespace mpk::test {

TEST_CASE("grouped linears match the reference, with K whole and split") {
  std::set<std::string> types;
  for (const GraphCase& graph : grouped_cases()) {
    CAPTURE(graph.json);
    const Plan plan = compile_text(graph.json, host_options(graph.workers));
    check_awkward_groups(plan, {.device = Device::cpu}, graph.live_rows);
    for (const TaskVariant& variant : PlanData::of(plan).table.variants) types.insert(variant.type);
  }
  // These finish the two kinds of split.
  CHECK(types.contains("combine"));
  CHECK(types.contains("pointwise"));
}

TEST_CASE("experts match the reference, in any order of tasks") {
  for (const GraphCase& graph : expert_cases()) {
    CAPTURE(graph.json);
    check_awkward_groups(compile_text(graph.json, host_options(graph.workers)),
                         {.device = Device::cpu, .order_seed = 1}, graph.live_rows);
  }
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

TEST_CASE("a label, count or length out of range is a named error") {
  check_bad_groups_are_named(host_options(7), Device::cpu);
}

}  // namespace mpk::test
