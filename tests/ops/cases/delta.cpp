#include "tasks/attention/delta/params.h"
#include "tests/ops/cases/cases.h"

namespace mpk::test {
namespace {

constexpr const char* kDeltaNet = R"({"version": 1,
  "inputs": {"x": {"shape": ["batch", "width"]}, "z": {"shape": ["batch", "heads*value_size"]},
    "a": {"shape": ["batch", "heads"]}, "b": {"shape": ["batch", "heads"]},
    "positions": {"shape": ["sequences"], "dtype": "i32"}, "slots": {"shape": ["sequences"], "dtype": "i32"}},
  "weights": {"taps": {"shape": ["width", 1, 4], "dtype": "f32", "std": 0.5},
    "rates": {"shape": ["heads"], "dtype": "f32", "std": 2}, "biases": {"shape": ["heads"], "dtype": "f32"},
    "gain": {"shape": ["value_size"], "dtype": "f32"}},
  "state": {"matrices": {"shape": [12, "heads*value_size", "key_size"], "dtype": "f32"},
    "recent": {"shape": [12, "heads*34", "ring"]}},
  "layers": [{"op": "delta_net", "input": "x", "gate": "z", "decay": "a", "strength": "b", "convolution": "taps",
    "log_rate": "rates", "decay_bias": "biases", "weight": "gain", "matrices": "matrices", "recent": "recent",
    "positions": "positions", "slots": "slots", "output": "y"}],
  "outputs": ["y"]})";

}  // namespace

GraphCase delta_case(const DeltaShape& s) {
  Json graph = Json::parse(kDeltaNet);
  graph["dtype"] = s.dtype;
  graph["dims"] = {{"batch", s.rows},
                   {"sequences", s.sequences},
                   {"heads", s.heads},
                   {"key_size", s.key_size},
                   {"value_size", s.value_size},
                   {"width", 2 * s.key_heads * s.key_size + s.heads * s.value_size},
                   {"ring", 2 * s.key_size + s.value_size + delta::kExtras}};
  if (s.ragged) {
    graph["inputs"]["starts"] = graph["inputs"]["positions"];
    graph["inputs"]["positions"]["row_starts"] = "starts";
    graph["inputs"]["slots"]["shape"] = {"sequences", 5};
  }
  return {graph.dump(), 5, s.rows};
}

std::vector<GraphCase> delta_cases() {
  return {delta_case({2, 4, 32, 48, 2, 90, true}), delta_case({1, 3, 128, 128, 3, 3}),
          delta_case({2, 2, 128, 128, 2, 32, false, "f16"}), delta_case({1, 2, 64, 16, 1, 211})};
}

}  // namespace mpk::test
