#include <fmt/format.h>

#include "tests/ops/cases/cases.h"

namespace mpk::test {

std::vector<GraphCase> penalty_cases() {
  const auto graph = [](std::string_view type, int batch, int width) {
    return fmt::format(R"({{"version": 1, "dims": {{"batch": {}, "n": {}, "words": {}}},
      "inputs": {{"logits": {{"shape": ["batch", "n"], "dtype": "{}", "std": 3}},)",
                       batch, width, (width + 31) / 32, type) +
           R"(
        "temperature": {"shape": ["batch"], "dtype": "f32"}, "top_p": {"shape": ["batch"], "dtype": "f32"},
        "min_p": {"shape": ["batch"], "dtype": "f32", "std": 0.1},
        "top_k": {"shape": ["batch"], "dtype": "i32"}, "seed": {"shape": ["batch"], "dtype": "i32"},
        "positions": {"shape": ["batch"], "dtype": "i32"}, "slots": {"shape": ["batch"], "dtype": "i32"},
        "penalties": {"shape": ["batch", 3], "dtype": "f32"}, "mask": {"shape": ["batch", "words"], "dtype": "i32"},
        "targets": {"shape": ["batch"], "dtype": "i32"}, "top": {"shape": ["batch"], "dtype": "i32"}},
      "state": {"marks": {"shape": ["batch", 2, "n"], "dtype": "f32"}},
      "layers": [
        {"op": "sample", "input": "logits", "temperature": "temperature", "top_k": "top_k",
         "top_p": "top_p", "min_p": "min_p", "seed": "seed", "positions": "positions",
         "penalties": "penalties", "slots": "slots", "marks": "marks", "mask": "mask", "output": "drawn"},
        {"op": "logprobs", "input": "logits", "tokens": "drawn", "top": "top", "ids": "ids", "output": "own"},
        {"op": "logprobs", "input": "logits", "tokens": "drawn", "targets": "targets", "top": "top",
         "output": "given"}],
      "outputs": ["drawn", "own", "ids", "given"]})";
  };
  return {{graph("f32", 6, 9001), 7, 6},
          {graph("bf16", 24, 13), 3, 23},
          {graph("f32", 4, 151'936), 132, 4}};
}

}  // namespace mpk::test
