#include <array>

#include "tests/ops/cases/cases.h"

namespace mpk::test {
namespace {

struct Way {
  const char* codes;
  const char* scales;
  int rows, columns;  ///< That share a scale; 0 for all.
  bool tensor_scale = false;
};

constexpr std::array<Way, kNarrowWays> kWays{{{"fp8_e4m3", "f32", 128, 128},
                                              {"fp4_e2m1", "fp8_e4m3", 1, 16, true},
                                              {"fp4_e2m1", "ue8m0", 1, 32},
                                              {"fp8_e4m3", "ue8m0", 1, 32},
                                              {"fp6_e2m3", "fp8_e4m3", 1, 32, true},
                                              {"fp8_e4m3", "bf16", 1, 0},
                                              {"fp8_e5m2", "f32", 0, 0, true},
                                              {"fp6_e3m2", "ue8m0", 1, 32},
                                              {"fp4_e2m1", "f16", 1, 128},
                                              {"fp8_e5m2", "fp8_e4m3", 1, 16}}};

class GraphWriter {
 public:
  GraphWriter(int batch, int depth, const char* type) : depth_(depth) {
    graph_["inputs"]["x"] = {{"shape", {batch, depth}}, {"dtype", type}};
  }

  /// x, in the types of a way.
  std::string quantised(int way) {
    const Way& w = kWays[way];
    Json layer{{"op", "quantize"}, {"input", "x"}, {"dtype", w.codes}};
    if (w.columns != 0) layer["group"] = w.columns;
    if (w.scales[0] == 'u' || w.scales[1] == 'p') layer["scale_dtype"] = w.scales;
    return add(layer);
  }

  std::string linear(const std::string& input, int width, int way, Json layer = Json::object()) {
    const std::string name = "w" + std::to_string(graph_["layers"].size());
    graph_["weights"].update(narrow_weight(name, {width, depth_}, way));
    layer.update({{"op", "linear"}, {"input", input}, {"weight", name}});
    return add(layer);
  }

  std::string vector(int size) {
    const std::string name = "v" + std::to_string(graph_["weights"].size());
    graph_["weights"][name] = {{"shape", {size}}, {"dtype", graph_["inputs"]["x"]["dtype"]}};
    return name;
  }

  std::string add(Json layer) {
    layer["output"] = "y" + std::to_string(graph_["layers"].size());
    graph_["layers"].push_back(layer);
    return layer["output"];
  }

  void output(const std::string& name) { graph_["outputs"].push_back(name); }
  [[nodiscard]] std::string text() const { return graph_.dump(); }

 private:
  int depth_;
  Json graph_{{"version", 1}, {"layers", Json::array()}, {"weights", Json::object()}};
};

}  // namespace

Json narrow_weight(const std::string& name, Shape shape, int way) {
  const Way& w = kWays[way];
  Json tensors{{name, {{"shape", shape}, {"dtype", w.codes}, {"scales", name + "s"}}}};
  if (w.tensor_scale) {
    tensors[name]["tensor_scale"] = name + "t";
    tensors[name + "t"] = {{"shape", {shape.size() == 3 ? shape[0] : 1}}, {"dtype", "f32"}};
  }
  shape.back() = w.columns == 0 ? 1 : ceil_div(shape.back(), w.columns);
  shape.end()[-2] = w.rows == 0 ? 1 : ceil_div(shape.end()[-2], w.rows);
  tensors[name + "s"] = {{"shape", shape}, {"dtype", w.scales}};
  return tensors;
}

std::vector<GraphCase> narrow_cases() {
  std::vector<GraphCase> cases;
  constexpr std::array kBatches{1, 2, 7, 19, 70};
  for (int i = 0; i < 2 * kNarrowWays; ++i) {
    const int way = i / 2;
    const int batch = kBatches[(i + i / 10) % kBatches.size()];
    const int depth = std::array{1064, 333, 672}[i % 3];
    GraphWriter graph(batch, depth, i % 4 == 3 ? "f16" : "bf16");
    const std::string normed =
        graph.add({{"op", "rmsnorm"}, {"input", "x"}, {"weight", graph.vector(depth)}});
    graph.output(graph.add({{"op", "silu_mul"}, {"input", graph.linear(normed, 2 * 83, way)}}));
    graph.output(graph.linear("x", 203, way, {{"bias", graph.vector(203)}}));
    const std::string codes = graph.quantised(i % 2 == 0 ? way : (way + 3) % kNarrowWays);
    graph.output(graph.linear(codes, 139, way, {{"dtype", i % 4 == 0 ? "f32" : "f16"}}));
    graph.output(graph.add({{"op", "dequantize"}, {"input", codes}}));
    graph.output(codes);
    cases.push_back({graph.text(), std::array{1, 5, 30, 132}[i / 2 % 4], batch - batch / 10});
  }
  for (const bool all : {false, true}) cases.push_back({narrow_mma_graph(all), 7, 8});
  Json graph = Json::parse(R"({"version": 1,
    "inputs": {"x": {"shape": [130, 150]}, "s": {"shape": [2, 2], "dtype": "f32"}},
    "layers": [{"op": "quantize", "input": "x", "dtype": "fp6_e3m2", "given_scales": "s", "output": "q"},
               {"op": "dequantize", "input": "q", "dtype": "f32", "output": "y"},
               {"op": "dequantize", "input": "w", "dtype": "f16", "output": "z"},
               {"op": "cast", "input": "x", "dtype": "ue8m0", "output": "e"}],
    "outputs": ["q", "y", "z", "e"]})");
  graph["weights"] = narrow_weight("w", {3, 5, 37}, 1);
  cases.push_back({graph.dump(), 7, 1});
  return cases;
}

std::string narrow_mma_graph(bool all) {
  GraphWriter graph(8, 640, "bf16");
  for (const auto& [input, weight] : {std::pair{0, 0}, {5, 6}, {1, 1}, {2, 2}, {3, 2}, {4, 8}}) {
    if (all || weight == 0 || weight == 6)
      graph.output(graph.linear(graph.quantised(input), 200, weight));
  }
  return graph.text();
}

}  // namespace mpk::test
