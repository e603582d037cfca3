#include "tests/ops/cases/cases.h"

namespace mpk::test {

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

}  // namespace mpk::test
