// linear, with the norms and residuals that fuse into it.

#include "compiler/check/reference.h"
#include "runtime/io/json.h"
#include "tests/ops/cases/cases.h"
#include "tests/support/catch.h"
#include "tests/support/device.h"

namespace mpk::test {

TEST_CASE("every tile shape matches the reference", "[linear]") {
  std::vector<GraphCase> graphs;
  for (const int batch : {1, 2, 4, 7, 16, 29, 64, 128})
    graphs.push_back({tile_shapes_graph(batch), 1, batch});
  for (const int rows : {1, 3}) graphs.push_back({tile_shapes_graph(3), 7, rows});
  check_graphs(graphs);
}

TEST_CASE("one product as both the gate and up is not taken for two halves", "[linear]") {
  const std::string graph = R"({"version": 1,
    "inputs": {"x": {"shape": [40, 128]}}, "weights": {"w": {"shape": [96, 128]}},
    "layers": [{"op": "linear", "input": "x", "weight": "w", "output": "h"},
               {"op": "silu_mul", "gate": "h", "up": "h", "output": "twice"},
               {"op": "linear", "input": "x", "weight": "w", "output": "h"},
               {"op": "silu_mul", "input": "h", "output": "halves"}],
    "outputs": ["twice", "halves"]})";
  check_graphs({{graph, 7, 40}});
}

TEST_CASE("an f16 norm's input times its gain may be far beyond f16's range", "[linear]") {
  const std::string graph = R"({"version": 1,
    "inputs": {"x": {"shape": [4, 512], "dtype": "f16", "std": 8000}},
    "weights": {"g": {"shape": [512], "dtype": "f16", "std": 30},
                "w": {"shape": [64, 512], "dtype": "f16"}},
    "layers": [{"op": "rmsnorm", "input": "x", "weight": "g", "output": "n"},
               {"op": "linear", "input": "n", "weight": "w", "output": "y"}],
    "outputs": ["y"]})";
  check_graphs({{graph, 7, 1}, {graph, 7, 4}});
}

TEST_CASE("an f16 norm's input times its gain may be far below f16's range", "[linear]") {
  const std::string graph = R"({"version": 1, "dims": {"batch": 4}, "dtype": "f16",
    "inputs": {"x": {"shape": ["batch", 512], "std": 1e-3}},
    "weights": {"g": {"shape": [512]}, "w": {"shape": [64, 512]}},
    "layers": [{"op": "rmsnorm", "input": "x", "weight": "g", "eps": 1e-12, "output": "n"},
               {"op": "linear", "input": "n", "weight": "w", "output": "y"}],
    "outputs": ["y"]})";
  // One large gain, which meets only zeros, must not push the others out of range.
  const DataSource data = [](const Value& value) {
    const Doubles values = to_doubles(random_data(0)(value));
    return tensor_of(value, [&](i64 i) {
      return i % 512 != 0 ? values[i] : value.name == "g" ? 30'000 : 0;
    });
  };
  CompileOptions options = device_options(each_rung());
  for (const int batch : {1, 8, 40}) {
    CAPTURE(batch);
    options.dims["batch"] = batch;
    Harness harness(compile_text(graph, options), on_device());
    CHECK(run_test(harness, std::vector{data}, batch).passed());
  }
}

}  // namespace mpk::test
