// linear, with the norms and residuals that fuse into it.

#include "runtime/io/json.h"
#include "tests/support/catch.h"
#include "tests/support/device.h"

namespace mpk::test {
namespace {

/// One linear for each way in which a tile can be laid out, at this batch.
std::string tile_shapes_graph(int batch) {
  Json graph{{"version", 1}};
  for (const int width : {8, 16, 24, 32, 48, 64, 104, 128, 192, 256}) {
    const std::string id = std::to_string(width);
    graph["inputs"]["x" + id] = {{"shape", {batch, 1208}}};
    graph["inputs"]["r" + id] = {{"shape", {batch, width}}};
    graph["weights"]["g" + id] = {{"shape", {1208}}};
    graph["weights"]["w" + id] = {{"shape", {width, 1208}}};
    graph["weights"]["b" + id] = {{"shape", {width}}};
    graph["layers"].push_back(
        {{"op", "rmsnorm"}, {"input", "x" + id}, {"weight", "g" + id}, {"output", "n"}});
    graph["layers"].push_back({{"op", "linear"},
                               {"input", "n"},
                               {"weight", "w" + id},
                               {"bias", "b" + id},
                               {"residual", "r" + id},
                               {"output", "y" + id}});
    graph["outputs"].push_back("y" + id);
  }
  return graph.dump();
}

}  // namespace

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
