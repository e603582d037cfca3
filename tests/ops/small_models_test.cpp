// Views, gathers, attention without a cache, and products with prologues and epilogues.
#include "compiler/check/reference.h"
#include "tests/ops/cases/cases.h"
#include "tests/support/catch.h"
#include "tests/support/device.h"

namespace mpk::test {
namespace {

/// Layers over x, which is f32 [2, 2, 3] and holds 0 to 11. The weight w is [[1, 10], ...] for
/// each of the 3 channels.
std::string counting_graph(const std::string& layers) {
  return R"({"version": 1, "dtype": "f32", "dims": {"batch": 2},
    "inputs": {"x": {"shape": ["batch", 2, 3]}, "at": {"shape": [1, 1, 2], "dtype": "i32"}},
    "weights": {"w": {"shape": [3, 2]}}, "state": {"s": {"shape": [2, 2, 3]}},
    "outputs": ["y"], "layers": [)" +
         layers + "]}";
}

HostTensor counting_data(const Value& value) {
  return tensor_of(value, [&](i64 i) -> double {
    if (value.name == "w") return i % 2 == 0 ? 1 : 10;
    return static_cast<double>(value.name == "at" ? 2 - 2 * i : value.name == "s" ? -1 : i);
  });
}

std::string operation_types(const std::string& graph) {
  const Plan plan = compile_text(graph, host_options());
  const Table& table = PlanData::of(plan).table;
  std::string types;
  for (const Operation& operation : table.operations)
    types += std::string(table.variants[operation.variant].type->name) + " ";
  return types;
}

}  // namespace

TEST_CASE("views and gathers match the reference", "[views]") { check_graphs(view_cases()); }

TEST_CASE("small layers match the reference", "[dense]") { check_graphs(small_layer_cases()); }

TEST_CASE("each op that chooses elements gives the right ones", "[views]") {
  const std::vector<std::pair<std::string, Doubles>> cases{
      {R"("op": "transpose", "input": "x")", {0, 3, 1, 4, 2, 5, 6, 9, 7, 10, 8, 11}},
      {R"("op": "slice", "input": "x", "axis": -1, "first": 0, "count": 2, "step": 2)",
       {0, 2, 3, 5, 6, 8, 9, 11}},
      {R"("op": "split", "input": "x", "parts": 3, "part": 1)", {1, 4, 7, 10}},
      {R"("op": "view", "input": "x", "shape": [2, 2, 2], "strides": [6, 1, 1], "offset": 3)",
       {3, 4, 4, 5, 9, 10, 10, 11}},
      {R"("op": "gather", "input": "x", "indices": "at")", {2, 0, 5, 3, 8, 6, 11, 9}},
      {R"("op": "slice", "input": "x", "axis": 2, "first": 0, "count": 2, "output": "two"},
          {"op": "scatter", "input": "two", "indices": "at", "output": "s"},
          {"op": "reshape", "input": "s", "shape": [2, 6])",
       {1, -1, 0, 4, -1, 3, 7, -1, 6, 10, -1, 9}},
      {R"("op": "matmul", "input": "x", "other": "w")", {3, 30, 12, 120, 21, 210, 30, 300}},
      {R"("op": "conv1d", "input": "x", "weight": "w")",
       {0, 10, 20, 30, 41, 52, 60, 70, 80, 96, 107, 118}},
      {R"("op": "attend", "query": "x", "key": "x", "value": "x", "causal": true, "scale": 0)",
       {0, 1, 2, 1.5, 2.5, 3.5, 6, 7, 8, 7.5, 8.5, 9.5}}};
  for (const auto& [fields, expected] : cases) {
    CAPTURE(fields);
    const std::string graph = counting_graph("{" + fields + R"(, "output": "y"})");
    Harness harness(compile_text(graph, device_options()), on_device());
    harness.load(counting_data);
    harness.run(2);
    CHECK(to_doubles(harness.outputs()[0]) == expected);
  }
}

TEST_CASE("a view that cannot be read is refused", "[views]") {
  for (const auto& [fields, error] : std::vector<std::pair<std::string, std::string>>{
           {R"("op": "reshape", "shape": [5, 2])", "another number of elements"},
           {R"("op": "view", "shape": [2, 6], "strides": [6, 1], "offset": 1)", "reads element 12"},
           {R"("op": "transpose", "order": [0, 1, 1])", "each size of input"},
           {R"("op": "transpose", "order": [1, 0, 2])", "whose first size a run may cut short"},
           {R"("op": "slice", "first": 0, "axis": 3)", "has no axis 3"},
           {R"("op": "split", "parts": 2, "part": 0)", "no part 0 of 2"},
           {R"("op": "frobnicate")", R"(the known ones are "advance")"}}) {
    const std::string graph =
        counting_graph(R"({"op": "scale", "input": "x", "factor": 2, "output": "x"}, {)" + fields +
                       R"(, "input": "x", "output": "y"})");
    check_has(error_of([&] { read_graph(graph, {}); }), error);
  }
}

TEST_CASE("an f32 linear keeps f32 accuracy", "[dense]") {
  Harness harness(compile_text(R"({"version": 1, "dtype": "f32", "outputs": ["y"],
    "inputs": {"x": {"shape": [1, 2]}}, "weights": {"w": {"shape": [1, 2]}},
    "layers": [{"op": "linear", "input": "x", "weight": "w", "output": "y"}]})",
                               device_options()),
                  on_device());
  harness.load([](const Value& value) {
    const Doubles row = value.name == "x" ? Doubles{1000.2, 1000} : Doubles{1, -1};
    return tensor_of(value, [&](i64 i) { return row[i]; });
  });
  harness.run(1);
  CHECK(to_doubles(harness.outputs()[0])[0] == 1000.2F - 1000);
}

TEST_CASE("a small layer has an operation for each product and attention, and no other",
          "[dense]") {
  for (const int index : {0, 1})
    CHECK(operation_types(small_layer_cases()[index].json) == "dense full full dense dense dense ");
}

TEST_CASE("a norm with several readers joins the products among them, and no formula", "[dense]") {
  const auto types_after = [](const std::string& op) {
    const std::string readers =
        R"({"input": "n", "output": "a", )" + op + R"(}, {"input": "n", "output": "b", )" + op;
    return operation_types(R"({"version": 1, "dtype": "f32", "outputs": ["a", "b"],
      "inputs": {"x": {"shape": [1, 64]}}, "weights": {"w": {"shape": [64, 64]}}, "layers": [
        {"op": "map", "inputs": {"x": "x"}, "formula": "sum(x * x) * x", "output": "n"},)" +
                           readers + "}]}");
  };
  CHECK(types_after(R"("op": "linear", "weight": "w")") == "dense dense ");
  CHECK(types_after(R"("op": "scale", "factor": 2)") == "formula formula formula ");
}

TEST_CASE("a custom op with a reference passes test mode", "[custom]") {
  const Plan plan =
      compile_file(MPK_SOURCE_DIR "/tools/examples/custom_op/graph.json", device_options());
  check_passes(plan, on_device(), 5);
}

}  // namespace mpk::test
