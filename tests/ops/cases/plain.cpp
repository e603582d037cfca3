#include "runtime/io/fail.h"
#include "tests/ops/cases/cases.h"

namespace mpk::test {

std::vector<GraphCase> plain_op_cases() {
  const auto graph = [](std::string_view type, int batch, int width) {
    return fmt::format(R"({{"version": 1, "dtype": "{}", "dims": {{"batch": {}, "n": {}}},)", type,
                       batch, width) +
           R"(
      "inputs": {"x": {"shape": ["batch", "n"]}, "both": {"shape": ["batch", "2*n"], "std": 2},
                 "row": {"shape": ["n"], "dtype": "f32"}},
      "weights": {"g": {"shape": ["n"]}, "b": {"shape": ["n"], "dtype": "f32"},
                  "w": {"shape": [24, "n"]}, "v": {"shape": [24, "n"]}},
      "layers": [
        {"op": "mul", "input": "x", "other": "x", "output": "square", "dtype": "f32"},
        {"op": "layernorm", "input": "square", "weight": "g", "bias": "b", "eps": 0.5, "output": "n"},
        {"op": "mul", "input": "n", "other": "row", "output": "m"},
        {"op": "scale", "input": "m", "factor": -0.375, "output": "s"},
        {"op": "residual", "input": "s", "residual": "x", "output": "s"},
        {"op": "gelu_mul", "input": "both", "approximate": "tanh", "output": "t"},
        {"op": "layernorm", "input": "x", "weight": "g", "output": "c"},
        {"op": "linear", "input": "c", "weight": "w", "output": "gate"},
        {"op": "linear", "input": "c", "weight": "v", "output": "up"},
        {"op": "gelu_mul", "gate": "gate", "up": "up", "output": "e"}],
      "outputs": ["n", "s", "t", "e"]})";
  };
  return {{graph("bf16", 8, 4104), 7, 5}, {graph("f16", 19, 111), 3, 19}};
}

}  // namespace mpk::test
