// grouped_linear and k_grouped_linear, and experts with their route and combine.
#include <algorithm>
#include <array>
#include <set>

#include "tests/ops/cases/cases.h"
#include "tests/support/catch.h"
#include "tests/support/device.h"

namespace mpk::test {
namespace {

/// Random data, but for these tensors, which are functions of the index.
DataSource data_with(const std::map<std::string, std::function<double(i64)>>& changes) {
  return [changes](const Value& value) {
    return changes.contains(value.name) ? tensor_of(value, changes.at(value.name))
                                        : random_data(0)(value);
  };
}

/// Random data, and then groups that are empty, single, crowded or padded, and tied scores.
void check_awkward_groups(const Plan& plan, const SessionOptions& options, int live_rows) {
  const i64 rows = plan.batch();
  const std::array draws{
      random_data(1),
      data_with(
          {{"labels", [](i64 i) { return i == 0       ? 3
                                         : i % 3 == 1 ? -1
                                                      : 4; }},
           {"offsets",
            [=](i64 i) {
              return std::array<i64, kGroups>{0, 1, 1, rows - rows / 4, rows - rows / 4}[i];
            }},
           {"counts", [=](i64 i) { return std::array<i64, kGroups>{rows, 0, 1, rows - 1, 0}[i]; }},
           {"lengths", [](i64 i) { return std::array{0, 1, 130, 0, 50}[i]; }},
           {"scores", [](i64 i) { return i % 8 == 2 || i % 8 == 7 ? 3 : 0; }}}),
      data_with({{"scores", [](i64 i) { return random_bits(0, i) % 2; }}})};
  Harness harness(plan, options);
  for (size_t i = 0; i < draws.size(); ++i) {
    const TestReport report = run_test(harness, std::span(draws).subspan(i, 1), live_rows);
    CAPTURE(i, report.first_divergence);
    CHECK(report.passed());
  }
}

}  // namespace

TEST_CASE("grouped linears match the reference", "[grouped]") {
  check_graphs(grouped_cases(), check_awkward_groups);
}

TEST_CASE("the grouped cases cover both ways to split K", "[grouped]") {
  std::set<std::string> types;
  for (const GraphCase& graph : grouped_cases()) {
    const Plan plan = compile_text(graph.json, host_options(graph.workers));
    for (const TaskVariant& variant : PlanData::of(plan).table.variants)
      types.emplace(variant.type->name);
  }
  // These finish the two kinds of split.
  CHECK(types.contains("combine"));
  CHECK(types.contains("formula"));
}

TEST_CASE("experts match the reference", "[grouped]") {
  check_graphs(expert_cases(), check_awkward_groups);
}

TEST_CASE("the experts of one token need no schedule", "[grouped]") {
  const auto sorts = [](const GraphCase& graph) {
    const Plan plan = compile_text(graph.json, host_options(graph.workers));
    return std::ranges::any_of(PlanData::of(plan).table.variants,
                               [](const TaskVariant& v) { return v.type->name == "dispatch"; });
  };
  CHECK_FALSE(sorts(expert_cases()[0]));
  CHECK(sorts(expert_cases()[1]));
}

TEST_CASE("a label, count or length out of range is a named error", "[grouped][faults]") {
  const int cc = each_rung();
  CAPTURE(cc);
  Harness harness(compile_text(grouped_forms_graph(9, 64, 16, -1, false), device_options(cc)),
                  on_device());
  for (const auto& [name, value, what] : {std::tuple{"labels", 5, "label 5"},
                                          {"labels", -2, "label -2"},
                                          {"offsets", 10, "end of 10"},
                                          {"offsets", -7, "end of -7"},
                                          {"counts", 1 << 30, "count or end of 1073741824"},
                                          {"counts", -1, "count or end of -1"},
                                          {"lengths", 115, "length of 115"},
                                          {"lengths", -1, "length of -1"}}) {
    const int bad = value;
    harness.load(data_with({{name, [bad](i64 i) { return i == 3 ? bad : 0; }}}));
    check_has(error_of<RunError>([&] { harness.run(9); }),
              what + std::string(", which is out of range"));
  }
  CHECK(run_test(harness, std::vector{random_data(0)}, 9).passed());
}

}  // namespace mpk::test
