// map, the ops that are formulas with names, and layernorm.
#include <cmath>

#include "compiler/check/reference.h"
#include "runtime/io/fail.h"
#include "tests/ops/cases/cases.h"
#include "tests/support/catch.h"
#include "tests/support/device.h"

namespace mpk::test {
namespace {

/// The graph of one formula, over the row x = [-2, -0.5, 0, 3].
std::string formula_graph(const std::string& formula) {
  Json graph = Json::parse(R"({"version": 1, "dtype": "f32", "dims": {"cap": 2.5, "none": null},
    "inputs": {"x": {"shape": [1, 4]}}, "outputs": ["y"],
    "layers": [{"op": "map", "inputs": {"x": "x"}, "output": "y"}]})");
  graph["layers"][0]["formula"] = formula;
  return graph.dump();
}

HostTensor four_values(const Value& value) {
  return tensor_of(value, [](i64 i) { return std::array{-2.0, -0.5, 0.0, 3.0}.at(i); });
}

}  // namespace

TEST_CASE("the plain ops match the reference", "[plain]") { check_graphs(plain_op_cases()); }

TEST_CASE("formulas match the reference", "[map]") { check_graphs(map_cases()); }

TEST_CASE("a formula gives the values that its text means", "[map]") {
  const std::vector<std::pair<std::string, Doubles>> cases{
      {"-x ** 2 + 2 * 3 - 1 / 4", {1.75, 5.5, 5.75, -3.25}},
      {"clamp(x, -1, cap) + (x >= 0) + 10 * (x < -1 or x == 3)", {9, -0.5, 1, 13.5}},
      {"(21 * x) // 7 + 100 * (x % 2)", {-6, 148, 0, 109}},
      {"sum(x) + 10 * max(x) + 100 * min(x) + 1000 * mean(x)", {-44.5}},
      {"softmax(where(x < 0, -inf, x))", {0, 0, 0.04742587, 0.95257413}},
      {"gelu(x) + silu(x)", {-0.28390611, -0.34303910, 0, 5.85367269}},
      {"gelu_tanh(x) + softplus(x)", {0.08152571, 0.31979099, 0.69314718, 6.04494996}},
      {"sqrt(abs(x) * 8) + sin(100 * x)", {4.87329730, 2.26237485, 0, 3.89922365}},
      {"max(x / x, 2) == 2", {1, 1, 0, 1}}};
  for (const auto& [formula, expected] : cases) {
    CAPTURE(formula);
    Harness harness(compile_text(formula_graph(formula), device_options()), on_device());
    harness.load(four_values);
    harness.run(1);
    const ValueId output = harness.graph().outputs[0];
    for (const Doubles& actual : {to_doubles(harness.outputs()[0]),
                                  evaluate(harness.graph(), four_values, {output}).at(output)}) {
      REQUIRE(actual.size() == expected.size());
      for (size_t i = 0; i < actual.size(); ++i) CHECK(std::abs(actual[i] - expected[i]) < 2e-6);
    }
  }
}

TEST_CASE("a chain of formulas is one operation", "[map]") {
  const Plan plan = compile_text(map_cases()[2].json, host_options());
  CHECK(PlanData::of(plan).table.operations.size() == 2);  // One for each output.
}

TEST_CASE("a formula of two products of one input is their last act", "[map]") {
  std::vector<GraphCase> cases;
  for (const int rows : {1, 40, 700}) {
    const std::string graph = fmt::format(R"({{"version": 1, "dims": {{"batch": {}}},
      "inputs": {{"x": {{"shape": ["batch", 512]}}}},
      "weights": {{"a": {{"shape": [1000, 512]}}, "b": {{"shape": [1000, 512]}},
                  "c": {{"shape": [1000], "std": 1}}}},
      "layers": [
        {{"op": "linear", "input": "x", "weight": "a", "output": "u"}},
        {{"op": "linear", "input": "x", "weight": "b", "bias": "c", "output": "g"}},
        {{"op": "gelu_mul", "gate": "g", "up": "u", "approximate": "tanh", "output": "y"}}],
      "outputs": ["y"]}})",
                                          rows);
    const Plan plan = compile_text(graph, host_options());
    CHECK(PlanData::of(plan).table.operations.size() == 1);
    cases.push_back({graph, 7, rows});
  }
  check_graphs(cases);
}

TEST_CASE("a stored formula is checked when its plan is loaded", "[map]") {
  const TempDir dir;
  const Plan plan = compile_text(map_cases()[0].json, host_options());
  plan.save(dir / "plan");
  CHECK(PlanData::of(Plan::load(dir / "plan")).table.variants == PlanData::of(plan).table.variants);
  const std::vector<std::string> names = PlanData::of(plan).table.variants[0].type->field_names();
  for (const std::string field :
       {"program.steps.3.code", "program.steps.3.c", "program.step_count", "program.walks.0.offset",
        "program.walks.0.digits.0.stride", "target.walk.width", "program.lanes"}) {
    CAPTURE(field);
    altered(plan, [&](PlanData& data) {
      data.table.variants[0].fields.at(std::ranges::find(names, field) - names.begin()) = 999;
    }).save(dir / "bad");
    check_has(error_of([&] { Plan::load(dir / "bad"); }), "fails verification");
  }
}

TEST_CASE("a bad formula is an error that names its fault", "[map]") {
  std::string long_text = "x";
  for (int i = 0; i < 12; ++i) long_text = fmt::format("softmax({}) + 1", long_text);
  for (const auto& [formula, error] : std::vector<std::pair<std::string, std::string>>{
           {"sigmod(x)", R"(did you mean "sigmoid"?)"},
           {"x * cpa", R"(did you mean "cap"?)"},
           {"x * none", R"(dim "none" must be a number)"},
           {"clamp(x, 1)", "wrong number of arguments"},
           {"x + ", "found the end"},
           {"x; y", "expected an operator"},
           {"x + 'a'", "no meaning in a formula"},
           {"cap", R"(does not use its input "x")"},
           {long_text, "past the limits of 64"}}) {
    const std::string graph = formula_graph(formula);
    check_has(error_of([&] { read_graph(graph, {}); }), error);
  }
}

}  // namespace mpk::test
