#include "tests/ops/cases/cases.h"

namespace mpk::test {
namespace {

constexpr const char* kArrange = R"({"version": 1,
  "inputs": {"x": {"shape": ["batch", 5, "width"]}, "y": {"shape": ["batch", 5, "more"]},
    "one": {"shape": ["batch"], "dtype": "i32"}, "three": {"shape": ["batch", 3], "dtype": "i32"},
    "logits": {"shape": ["batch", 2, 700], "dtype": "f32", "std": 3},
    "temperature": {"shape": ["batch"], "dtype": "f32"}, "top_p": {"shape": ["batch"], "dtype": "f32"},
    "top_k": {"shape": ["batch"], "dtype": "i32"}, "seed": {"shape": ["batch"], "dtype": "i32"}},
  "weights": {"offsets": {"shape": [700], "dtype": "f32", "std": 50}},
  "layers": [
    {"op": "concat", "input": "x", "other": "y", "output": "joined"},
    {"op": "slice", "input": "joined", "first": 1, "count": 3, "output": "middle"},
    {"op": "slice", "input": "y", "first": 4, "output": "last"},
    {"op": "concat", "input": "three", "other": "one", "output": "four"},
    {"op": "pad", "input": "one", "size": 7, "value": 9, "output": "padded"},
    {"op": "shift", "input": "one", "by": 2, "output": "later"},
    {"op": "sample", "input": "logits", "temperature": "temperature", "top_k": "top_k", "top_p": "top_p",
     "seed": "seed", "positions": "later", "id_offsets": "offsets", "fallback": 0, "output": "drawn"},
    {"op": "shift", "input": "drawn", "by": 3, "output": "moved"}],
  "outputs": ["joined", "middle", "last", "four", "padded", "later", "drawn", "moved"]})";

/// The second layer finds what the first has left in the cache.
constexpr const char* kDelay = R"({"version": 1,
  "inputs": {"x": {"shape": ["batch", "width"]}, "y": {"shape": ["batch", "width"]},
    "first": {"shape": [3], "dtype": "i32"}, "second": {"shape": [3], "dtype": "i32"},
    "starts": {"shape": [3], "dtype": "i32"}, "pages": {"shape": [3, 2], "dtype": "i32"}},
  "state": {"past": {"shape": [6, 64, "width"]}},
  "layers": [
    {"op": "delay", "input": "x", "cache": "past", "positions": "first", "pages": "pages", "output": "a"},
    {"op": "delay", "input": "y", "cache": "past", "positions": "second", "pages": "pages", "output": "b"}],
  "outputs": ["a", "b"]})";

}  // namespace

std::vector<GraphCase> arrange_cases() {
  std::vector<GraphCase> cases;
  for (const auto& [batch, width, more] : {std::array{6, 24, 40}, {70, 2104, 4000}, {1, 7, 16}}) {
    Json graph = Json::parse(kArrange);
    graph["dims"] = {{"batch", batch}, {"width", width}, {"more", more}};
    cases.push_back({graph.dump(), 7, batch > 6 ? batch - 3 : batch});
  }
  return cases;
}

std::vector<GraphCase> delay_cases() {
  std::vector<GraphCase> cases;
  for (const auto& [batch, width, ragged] : {std::array{270, 40, 0}, {3, 2104, 0}, {200, 7, 1}}) {
    Json graph = Json::parse(kDelay);
    graph["dims"] = {{"batch", batch}, {"width", width}};
    if (ragged != 0) graph["inputs"]["first"]["row_starts"] = "starts";
    if (ragged != 0) graph["inputs"]["second"]["row_starts"] = "starts";
    cases.push_back({graph.dump(), 7, batch});
  }
  return cases;
}

}  // namespace mpk::test
