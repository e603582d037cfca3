#include "runtime/io/fail.h"
#include "tests/ops/cases/cases.h"

namespace mpk::test {
namespace {

GraphCase sized_case(const char* graph, const char* type, const Json& dims, int workers) {
  Json json = Json::parse(graph);
  json.update({{"version", 1}, {"dtype", type}, {"dims", dims}});
  return {json.dump(), workers, greater(1, dims["batch"].get<int>() - 1)};
}

constexpr const char* kViewsGraph = R"json({
  "inputs": {"x": {"shape": ["batch", 6, "n"]}, "y": {"shape": ["batch", "n", 5]},
             "at": {"shape": ["batch", 2, 1], "dtype": "i32"}},
  "weights": {"taps": {"shape": ["n", 4]}, "bias": {"shape": ["n"]}, "table": {"shape": [6, "n"]}},
  "state": {"kept": {"shape": ["batch", 6, "n"]}},
  "layers": [
    {"op": "transpose", "input": "x", "output": "t"},
    {"op": "reshape", "input": "t", "shape": ["batch", 3, "2*n"], "output": "r"},
    {"op": "slice", "input": "r", "axis": -1, "first": 1, "count": "n", "step": 2, "output": "s"},
    {"op": "split", "input": "x", "axis": 1, "parts": 3, "part": 2, "output": "part"},
    {"op": "concat", "inputs": ["s", "part", "x"], "axis": 1, "output": "joined"},
    {"op": "gather", "input": "joined", "indices": "at", "axis": 1, "output": "taken"},
    {"op": "scatter", "input": "taken", "indices": "at", "axis": 1, "output": "kept"},
    {"op": "matmul", "input": "kept", "other": "y", "output": "product"},
    {"op": "conv1d", "input": "x", "weight": "taps", "bias": "bias", "output": "filtered"},
    {"op": "embedding", "input": "at", "weight": "table", "output": "rows"}],
  "outputs": ["s", "joined", "product", "filtered", "rows"]})json";

/// A transformer's layer, with its heads as views and its norm before the products.
constexpr const char* kLayerGraph = R"json({
  "inputs": {"x": {"shape": ["batch", "rows", "2*head"]}, "extra": {"shape": ["batch", "rows", 5]},
             "memory": {"shape": ["batch", 1, "keys", "head"]},
             "mask": {"shape": ["batch", 1, 1, "keys"], "dtype": "f32"}},
  "weights": {"gain": {"shape": ["2*head"]}, "q": {"shape": ["2*head", "2*head"]},
              "up": {"shape": ["inter", "2*head"]}, "bias": {"shape": ["inter"]},
              "down": {"shape": ["2*head", "inter"]}, "last": {"shape": [11, "joined"]}},
  "layers": [
    {"op": "layernorm", "input": "x", "weight": "gain", "output": "n"},
    {"op": "linear", "input": "n", "weight": "q", "output": "h"},
    {"op": "reshape", "input": "h", "shape": ["batch", "rows", 2, "head"], "output": "h"},
    {"op": "transpose", "input": "h", "order": [0, 2, 1, 3], "output": "h"},
    {"op": "attend", "query": "h", "key": "h", "value": "h", "causal": true, "scale": 0.1, "output": "h"},
    {"op": "attend", "query": "h", "key": "memory", "value": "memory", "mask": "mask", "output": "h"},
    {"op": "transpose", "input": "h", "order": [0, 2, 1, 3], "output": "h"},
    {"op": "reshape", "input": "h", "shape": ["batch", "rows", "2*head"], "output": "h"},
    {"op": "linear", "input": "h", "weight": "up", "bias": "bias", "output": "h"},
    {"op": "map", "inputs": {"h": "h"}, "formula": "gelu(h)", "output": "h"},
    {"op": "linear", "input": "h", "weight": "down", "output": "h"},
    {"op": "map", "inputs": {"h": "h", "x": "x"}, "formula": "x + h", "output": "y"},
    {"op": "concat", "input": "y", "other": "extra", "output": "h"},
    {"op": "linear", "input": "h", "weight": "last", "output": "z"}],
  "outputs": ["y", "z"]})json";

GraphCase layer_case(const char* type, int batch, int rows, int head, int keys, int inter,
                     int workers) {
  return sized_case(kLayerGraph, type,
                    {{"batch", batch},
                     {"rows", rows},
                     {"head", head},
                     {"keys", keys},
                     {"inter", inter},
                     {"joined", 2 * head + 5}},
                    workers);
}

}  // namespace

std::vector<GraphCase> view_cases() {
  return {sized_case(kViewsGraph, "bf16", {{"batch", 3}, {"n", 16}}, 7),
          sized_case(kViewsGraph, "f32", {{"batch", 1}, {"n", 111}}, 132)};
}

std::vector<GraphCase> small_layer_cases() {
  return {layer_case("f32", 1, 1, 64, 701, 300, 7), layer_case("bf16", 3, 5, 32, 19, 128, 7),
          layer_case("f32", 3, 7, 19, 45, 2100, 3), layer_case("f16", 2, 3, 256, 9, 40, 132)};
}

}  // namespace mpk::test
