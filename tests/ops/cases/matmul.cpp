#include "tests/ops/cases/cases.h"

namespace mpk::test {

std::vector<GraphCase> matmul_cases() {
  Json graph = Json::parse(R"({"version": 1,
    "inputs": {"x": {"shape": ["batch", 3, "in"]}, "r": {"shape": ["batch", 3, "wide"]},
               "a": {"shape": [6, "batch", "in"], "dtype": "f16"},
               "b": {"shape": [6, "out", "in"], "dtype": "f16", "std": 0.05},
               "d": {"shape": ["batch", "out"], "dtype": "f32"}},
    "weights": {"square": {"shape": ["in", "in"]}, "heads": {"shape": [3, "out", "in"]},
                "mix": {"shape": ["out", "in"], "dtype": "f32"}},
    "layers": [
      {"op": "linear", "input": "x", "weight": "square", "output": "x"},
      {"op": "batched_linear", "input": "x", "weight": "heads", "residual": "r",
       "gap": {"at": "at", "size": 5}, "output": "y"},
      {"op": "residual", "input": "b", "residual": "b", "output": "b"},
      {"op": "batched_linear", "input": "a", "weight": "b", "reduce": true, "residual": "d",
       "output": "d"},
      {"op": "prenorm_linear", "input": "x", "weight": "mix", "output": "p", "squares": "s"}],
    "outputs": ["y", "d", "p", "s"]})");
  std::vector<GraphCase> cases;
  for (const auto& [batch, in, out, at, workers] : {std::array{1, 8, 1, 1, 3},
                                                    {5, 1000, 24, 7, 132},
                                                    {19, 111, 130, 64, 7},
                                                    {137, 136, 70, 70, 1},
                                                    {40, 989, 33, 32, 40}}) {
    graph["dims"] = {{"batch", batch}, {"in", in}, {"out", out}, {"wide", out + 5}, {"at", at}};
    cases.push_back({graph.dump(), workers, batch - batch / 5});
  }
  return cases;
}

}  // namespace mpk::test
