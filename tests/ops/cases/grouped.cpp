#include <array>

#include "tests/ops/cases/cases.h"

namespace mpk::test {
namespace {

constexpr const char* kForms = R"({"version": 1, "dims": {},
  "inputs": {
    "x": {"shape": ["batch", "k"]}, "labels": {"shape": ["batch"], "dtype": "i32"},
    "c": {"shape": ["batch", "n"], "dtype": "f32"}, "offsets": {"shape": [5], "dtype": "i32"},
    "stack": {"shape": [5, "batch", "k"]}, "counts": {"shape": [5], "dtype": "i32"},
    "a": {"shape": ["length", "m"]}, "lengths": {"shape": [5], "dtype": "i32"},
    "d": {"shape": [5, "m", "n"]}},
  "weights": {"w": {"shape": [5, "n", "k"]}, "b": {"shape": ["length", "n"]},
              "bias": {"shape": [5, "n"], "std": 1, "if": "biased"}},
  "layers": [
    {"op": "quantize", "input": "x", "dtype": "fp8_e4m3", "group": 128, "if": "narrow", "output": "x"},
    {"op": "grouped_linear", "input": "x", "weight": "w", "labels": "labels", "scale": 0.5,
     "bias": "bias", "output": "y1"},
    {"op": "grouped_linear", "input": "x", "weight": "w", "offsets": "offsets", "residual": "c",
     "bias": "bias", "output": "y2"},
    {"op": "grouped_linear", "input": "stack", "weight": "w", "counts": "counts", "bias": "bias", "output": "y3"},
    {"op": "k_grouped_linear", "input": "a", "weight": "b", "lengths": "lengths", "scale": -3,
     "residual": "d", "dtype": "f32", "output": "y4"}],
  "outputs": ["y1", "y2", "y3", "y4"]})";

/// Rows that belong to no group are zeros, and this gate turns those into ones.
constexpr const char* kGatedForms = R"json({"version": 1, "dims": {"batch": 9},
  "inputs": {
    "x": {"shape": ["batch", 72]}, "labels": {"shape": ["batch"], "dtype": "i32"},
    "offsets": {"shape": [5], "dtype": "i32"}, "stack": {"shape": [5, "batch", 72]},
    "counts": {"shape": [5], "dtype": "i32"}},
  "weights": {"a": {"shape": [5, 40, 72]}, "b": {"shape": [5, 40, 72]}},
  "layers": [
    {"op": "grouped_linear", "input": "x", "weight": "a", "labels": "labels", "output": "g"},
    {"op": "grouped_linear", "input": "x", "weight": "b", "labels": "labels", "output": "u"},
    {"op": "map", "inputs": {"g": "g", "u": "u"}, "formula": "g * u + 1", "output": "y1"},
    {"op": "grouped_linear", "input": "x", "weight": "a", "offsets": "offsets", "output": "g"},
    {"op": "grouped_linear", "input": "x", "weight": "b", "offsets": "offsets", "output": "u"},
    {"op": "map", "inputs": {"g": "g", "u": "u"}, "formula": "g * u + 1", "output": "y2"},
    {"op": "grouped_linear", "input": "stack", "weight": "a", "counts": "counts", "output": "g"},
    {"op": "grouped_linear", "input": "stack", "weight": "b", "counts": "counts", "output": "u"},
    {"op": "map", "inputs": {"g": "g", "u": "u"}, "formula": "g * u + 1", "output": "y3"}],
  "outputs": ["y1", "y2", "y3"]})json";

constexpr const char* kExperts = R"({"version": 1, "dims": {},
  "inputs": {"x": {"shape": ["batch", 264]}, "scores": {"shape": ["batch", 8]}},
  "weights": {"gain": {"shape": [264]}, "gate": {"shape": [8, 136, 264]},
              "up": {"shape": [8, 136, 264]}, "down": {"shape": [8, 264, 136]}},
  "layers": [
    {"op": "rmsnorm", "input": "x", "weight": "gain", "output": "n"},
    {"op": "route", "input": "scores", "top_k": 2, "normalize": "normalize", "weights": "shares", "output": "ids"},
    {"op": "grouped_linear", "input": "n", "weight": "gate", "labels": "ids", "output": "g"},
    {"op": "grouped_linear", "input": "n", "weight": "up", "labels": "ids", "output": "u"},
    {"op": "silu_mul", "gate": "g", "up": "u", "output": "m"},
    {"op": "grouped_linear", "input": "m", "weight": "down", "labels": "ids", "output": "d"},
    {"op": "combine", "input": "d", "weights": "shares", "output": "y"},
    {"op": "combine", "input": "d", "weights": "shares", "residual": "x", "output": "z"}],
  "outputs": ["y", "z", "ids", "shares"]})";

}  // namespace

std::string grouped_forms_graph(int batch, int depth, int width, int way, bool narrow_input) {
  Json graph = Json::parse(kForms);
  const int length = depth + 50;
  graph["dims"] = {{"batch", batch}, {"k", depth},       {"n", width},
                   {"m", width - 8}, {"length", length}, {"narrow", narrow_input}};
  graph["dims"]["biased"] = false;
  if (way >= 0) {
    graph["weights"].update(narrow_weight("w", {kGroups, width, depth}, way));
    graph["weights"].update(narrow_weight("b", {length, width}, way));
  }
  return graph.dump();
}

GraphCase with_group_biases(GraphCase forms) {
  Json graph = Json::parse(forms.json);
  graph["dims"]["biased"] = true;
  forms.json = graph.dump();
  return forms;
}

std::vector<GraphCase> grouped_cases() {
  std::vector<GraphCase> cases{{grouped_forms_graph(1, 203, 77, -1, false), 3, 1},
                               {grouped_forms_graph(9, 9000, 24, -1, false), 132, 9},
                               {grouped_forms_graph(333, 136, 152, -1, false), 7, 333},
                               {grouped_forms_graph(41, 131, 45, -1, false), 2, 41}};
  for (int way = 0; way < kNarrowWays; ++way) {
    const int batch = std::array{3, 19, 67}[way % 3];
    cases.push_back(
        {grouped_forms_graph(batch, way == 1 ? 8200 : 300, way == 1 ? 16 : 139, way, way % 2 == 0),
         way == 1 ? 132 : 11, batch});
  }
  for (const int index : {0, 1, 2, 5}) cases.push_back(with_group_biases(cases[index]));
  cases.push_back({kGatedForms, 7, 9});
  return cases;
}

std::vector<GraphCase> expert_cases() {
  std::vector<GraphCase> cases;
  for (const auto& [batch, way] :
       {std::pair{1, -1}, {8, -1}, {9, -1}, {64, -1}, {1, 0}, {64, 0}, {9, 1}}) {
    Json graph = Json::parse(kExperts);
    graph["dims"] = {{"batch", batch}, {"normalize", batch != 8}};
    for (const char* name : {"gate", "up", "down"}) {
      if (way >= 0)
        graph["weights"].update(narrow_weight(name, graph["weights"][name]["shape"], way));
    }
    if (batch == 8 || way == 1) {
      graph["weights"]["scales"] = {{"shape", {8}}};
      graph["layers"][1].update({{"scale", 0.4}, {"expert_scales", "scales"}});
    }
    cases.push_back({graph.dump(), batch == 9 ? 5 : 132, way == 1 ? 6 : batch});
  }
  // One token with a narrow input, and gates that are formulas.
  Json graph = Json::parse(cases[4].json);
  graph["layers"].insert(graph["layers"].begin() + 1, Json::parse(R"(
    {"op": "quantize", "input": "n", "dtype": "fp8_e4m3", "group": 128, "output": "n"})"));
  cases.push_back({graph.dump(), 5, 1});
  for (const int index : {0, 3}) {
    graph = Json::parse(cases[index].json);
    graph["layers"][4] = Json::parse(R"json({"op": "map", "inputs": {"g": "g", "u": "u"},
      "formula": "(clamp(u, -1, 1) + 1) * sigmoid(2 * g)", "output": "m"})json");
    cases.push_back({graph.dump(), 7, cases[index].live_rows});
  }
  return cases;
}

}  // namespace mpk::test
