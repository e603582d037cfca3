#include "compiler/model/lossless.h"

#include "tests/ops/cases/cases.h"

namespace mpk::test {
namespace {

/// Its table is both an embedding's and a linear's.
constexpr const char* kTiedLinears = R"({"version": 1,
  "inputs": {"ids": {"shape": ["batch"], "dtype": "i32"}},
  "weights": {"table": {"shape": [139, "k"]}, "gain": {"shape": ["k"]}, "bias": {"shape": [139]},
              "both": {"shape": [176, "k"]}},
  "layers": [{"op": "embedding", "input": "ids", "weight": "table", "output": "x"},
             {"op": "rmsnorm", "input": "x", "weight": "gain", "output": "n"},
             {"op": "linear", "input": "n", "weight": "both", "output": "g"},
             {"op": "silu_mul", "input": "g", "output": "y"},
             {"op": "linear", "input": "x", "weight": "table", "bias": "bias", "dtype": "f32", "output": "z"}],
  "outputs": ["y", "z"]})";

GraphCase tied_linears(int batch, int depth, int workers, int live) {
  Json graph = Json::parse(kTiedLinears);
  graph["dims"] = {{"batch", batch}, {"k", depth}};
  return losslessly({graph.dump(), workers, live});
}

GraphCase lossless_experts(int batch, int live) {
  Json graph = Json::parse(expert_cases().front().json);
  graph["dims"]["batch"] = batch;
  graph["inputs"]["x"]["shape"][1] = graph["weights"]["gain"]["shape"][0] = 248;
  graph["weights"]["gate"]["shape"] = graph["weights"]["up"]["shape"] = {8, 184, 248};
  graph["weights"]["down"]["shape"] = {8, 248, 184};
  return losslessly({graph.dump(), 7, live});
}

}  // namespace

GraphCase losslessly(GraphCase graph) {
  Json json = Json::parse(graph.json);
  declare_lossless(json["weights"]);
  graph.json = json.dump();
  return graph;
}

std::vector<GraphCase> lossless_cases() {
  return {
      tied_linears(1, 1024, 132, 1), tied_linears(1, 576, 5, 1),    tied_linears(2, 960, 30, 2),
      tied_linears(7, 1001, 1, 6),   tied_linears(16, 1024, 5, 15), tied_linears(19, 576, 3, 18),
      tied_linears(70, 640, 2, 63),  lossless_experts(9, 6),        lossless_experts(1, 1)};
}

std::vector<GraphCase> wide_lossless_cases() {
  return {tied_linears(1024, 512, 2, 150), tied_linears(1024, 576, 3, 70),
          lossless_experts(2100, 100)};
}

}  // namespace mpk::test
