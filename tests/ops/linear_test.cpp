// linear, with the norms and residuals that fuse into it.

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

}  // namespace mpk::test
