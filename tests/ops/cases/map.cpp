#include "runtime/io/fail.h"
#include "tests/ops/cases/cases.h"

namespace mpk::test {
namespace {

/// Each formula is an output. It reads the tensors of `inputs` that it names.
GraphCase map_case(const char* type, int batch, int width, const std::vector<std::string>& formulas,
                   int workers = 7) {
  Json graph = Json::parse(R"({"version": 1, "dims": {"limit": 0.75, "on": true},
    "inputs": {"X": {"shape": ["batch", 3, "n"]}, "Y": {"shape": ["batch", 1, "n"], "dtype": "f32"},
               "S": {"shape": ["batch", 3, 1]}, "K": {"shape": ["batch", 3, 1], "dtype": "i32"}},
    "weights": {"G": {"shape": ["n"]}, "H": {"shape": [3, "n"], "dtype": "f32", "std": 1}}})");
  graph["dtype"] = type;
  graph["dims"].update({{"batch", batch}, {"n", width}});
  for (const std::string& formula : formulas) {
    const std::string output = fmt::format("f{}", graph["layers"].size());
    Json layer{{"op", "map"}, {"formula", formula}, {"output", output}};
    for (const char* name : {"X", "Y", "S", "K", "G", "H"}) {
      if (formula.find(name) != std::string::npos) layer["inputs"][name] = name;
    }
    graph["layers"].push_back(layer);
    graph["outputs"].push_back(output);
  }
  return {graph.dump(), workers, greater(1, batch - 1)};
}

constexpr const char* kChain = R"json({"version": 1, "dims": {"batch": 5},
  "inputs": {"x": {"shape": ["batch", 200]}},
  "weights": {"g": {"shape": [200]}},
  "layers": [
    {"op": "map", "inputs": {"x": "x"}, "formula": "mean(x * x)", "dtype": "f32", "output": "m"},
    {"op": "map", "inputs": {"m": "m"}, "formula": "rsqrt(m + 1e-6)", "output": "r"},
    {"op": "map", "inputs": {"x": "x", "r": "r", "g": "g"}, "formula": "x * r * (1 + g)", "output": "n"},
    {"op": "scale", "input": "n", "factor": 0.5, "output": "n"},
    {"op": "residual", "input": "n", "residual": "x", "output": "y"},
    {"op": "map", "inputs": {"x": "x"}, "formula": "x * 4", "dtype": "i32", "output": "whole"}],
  "outputs": ["y", "whole"]})json";

}  // namespace

std::vector<GraphCase> map_cases() {
  const std::vector<std::string> reductions{
      "softmax(X + Y)", "sum(X * X) + S",
      "(X - mean(X)) * rsqrt(mean((X - mean(X)) ** 2) + 1e-5) * G"};
  return {map_case("bf16", 3, 64,
                   {"(clamp(Y, -limit, limit) + on) * min(X, 2) * sigmoid(1.702 * X) + gelu(H) + "
                    "gelu_tanh(G)",
                    "sin(40 * X) + cos(Y) + log(abs(H) + 1) + expm1(-sqrt(abs(X))) + abs(X) ** S",
                    "log_softmax(X) + min(X) + softplus(S) + atan(3 * Y)"}),
          map_case(
              "f32", 2, 19,
              {"where(X > 0 and not Y >= 1 or X == S, relu(H), silu(X)) + (X if X != G else 1)",
               "K // 7 + K % 7 + ceil(X) + round(Y) + trunc(H) + (X <= 0) * pi", "log_softmax(X)"}),
          {kChain, 3, 4},
          map_case("f16", 19, 111, reductions),
          map_case("bf16", 2, 3840, reductions, 132),
          map_case("bf16", 1, 20000, reductions),
          map_case("f32", 2, 2501, reductions),
          map_case("f32", 1, 2501,
                   {"softmax((0 * X - 3e12) * 0.3)", "exp(88 + 0 * X) / (1 + exp(88 + 0 * X))"}),
          map_case("f32", 70, 1, {"softmax(X) + sum(Y * S)"})};
}

}  // namespace mpk::test
