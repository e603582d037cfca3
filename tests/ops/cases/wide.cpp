#include "tests/ops/cases/cases.h"

namespace mpk::test {
namespace {

/// Every input and every epilogue of a wide tile.
constexpr const char* kProducts = R"({"version": 1,
  "inputs": {"x": {"shape": ["batch", "k"]}, "c": {"shape": ["batch", 77], "dtype": "f32"}},
  "weights": {"gain": {"shape": ["k"]}, "gate": {"shape": ["n", "k"]}, "up": {"shape": ["n", "k"]},
              "down": {"shape": ["k", "n"]}, "side": {"shape": [77, "k"]}, "b": {"shape": ["n"]},
              "a": {"shape": [136, "k"]}},
  "layers": [
    {"op": "rmsnorm", "input": "x", "weight": "gain", "output": "n"},
    {"op": "linear", "input": "n", "weight": "gate", "bias": "b", "output": "g"},
    {"op": "linear", "input": "n", "weight": "up", "output": "u"},
    {"op": "silu_mul", "gate": "g", "up": "u", "output": "m"},
    {"op": "linear", "input": "n", "weight": "a", "output": "y"},
    {"op": "linear", "input": "m", "weight": "down", "residual": "x", "output": "x2"},
    {"op": "residual", "input": "x2", "residual": "x2", "output": "twice"},
    {"op": "linear", "input": "x", "weight": "side", "residual": "c", "dtype": "f32", "output": "z"}],
  "outputs": ["y", "twice", "z"]})";

/// One norm and one product.
constexpr const char* kNarrowProduct = R"({"version": 1,
  "inputs": {"x": {"shape": ["batch", "k"]}}, "weights": {"gain": {"shape": ["k"]}},
  "layers": [{"op": "rmsnorm", "input": "x", "weight": "gain", "output": "n"},
             {"op": "linear", "input": "n", "weight": "w", "output": "y"}],
  "outputs": ["y"]})";

GraphCase products(const char* type, int batch, int depth, int width, int workers, int live_rows) {
  Json graph = Json::parse(kProducts);
  graph["dtype"] = type;
  graph["dims"] = {{"batch", batch}, {"k", depth}, {"n", width}};
  return {graph.dump(), workers, live_rows};
}

GraphCase groups(int batch, int way) {
  Json graph = Json::parse(grouped_forms_graph(batch, 136, way < 0 ? 152 : 139, way, false));
  graph["layers"].erase(graph["layers"].size() - 1);
  graph["outputs"].erase(graph["outputs"].size() - 1);
  return {graph.dump(), 7, batch};
}

}  // namespace

std::vector<GraphCase> wide_product_cases() {
  std::vector<GraphCase> cases{
      products("bf16", 1030, 192, 320, 5, 1027), products("f16", 1100, 72, 200, 132, 700),
      products("bf16", 1024, 576, 128, 2, 150), groups(1100, -1), groups(1030, 1)};
  cases[1].host_cc = 120;
  for (int way = 0; way < kNarrowWays; ++way) {
    Json graph = Json::parse(kNarrowProduct);
    const int depth = way % 3 == 2 ? 328 : 512;
    graph["dtype"] = way == 4 || way == 5 ? "f16" : "bf16";
    graph["dims"] = {{"batch", 1024}, {"k", depth}};
    graph["weights"].update(narrow_weight("w", {152, depth}, way));
    cases.push_back({graph.dump(), 1 + way % 4, 300 - 23 * way});
  }
  Json experts = Json::parse(expert_cases().front().json);
  experts["dims"]["batch"] = 2100;
  cases.push_back({experts.dump(), 132, 700});
  cases.push_back(with_group_biases(groups(1030, 1)));
  return cases;
}

std::vector<GraphCase> prompt_attention_cases() {
  std::vector<GraphCase> cases;
  for (const AttentionShape& shape : std::vector<AttentionShape>{
           {64, 3, 2, 3, 50, 6, 0, true, "bf16", 5, true},
           {128, 4, 2, 1, 300, 9},
           {128, 1, 1, 1, 140, 80, 0, false, "bf16", 1},
           {128, 2, 1, 2, 130, 12, 200, true, "f16", 3},
           {96, 1, 3, 40, 5, 4, 50, true, "f16", 132, true},
           {256, 2, 1, 1, 150, 5},
           {80, 3, 3, 2, 70, 3, 0, true, "bf16", 7, true},
           {132, 1, 1, 1, 133, 4, 70, false},
       }) {
    cases.push_back(attention_case(shape));
    cases.back().host_cc = cases.size() % 2 == 0 ? 120 : 90;
  }
  return cases;
}

}  // namespace mpk::test
