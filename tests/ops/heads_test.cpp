// embedding, head_norm and rope, where nothing fuses them.

#include "tests/support/catch.h"
#include "tests/support/device.h"

namespace mpk::test {
namespace {

constexpr const char* kLoneOps = R"({"version": 1, "dims": {"batch": 6},
  "inputs": {"ids": {"shape": ["batch"], "dtype": "i32"}, "at": {"shape": [2], "dtype": "i32"},
             "x": {"shape": ["batch", 3, 60], "dtype": "f32"}},
  "weights": {"table": {"shape": [1003, 2100], "dtype": "f16"}, "wide": {"shape": [9, 576]},
              "gain": {"shape": [20]}},
  "layers": [
    {"op": "embedding", "input": "ids", "weight": "table", "output": "ragged"},
    {"op": "embedding", "input": "ids", "weight": "wide", "output": "e"},
    {"op": "head_norm", "input": "x", "weight": "gain", "output": "normed"},
    {"op": "rope", "input": "normed", "positions": "at", "head_size": 20, "theta": 500,
     "scaling": {"rope_type": "linear", "factor": 2}, "output": "linear"},
    {"op": "rope", "input": "e", "positions": "at", "head_size": 192, "theta": 1e6, "output": "yarn",
     "scaling": {"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 512}}],
  "outputs": ["ragged", "normed", "linear", "yarn"]})";

}  // namespace

TEST_CASE("embedding, head_norm and rope match the reference on their own", "[heads]") {
  check_graphs({{kLoneOps, 7, 5}});
}

}  // namespace mpk::test
