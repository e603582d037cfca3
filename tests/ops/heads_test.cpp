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
     "scaling": {"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 512}},
    {"op": "head_norm", "input": "x", "head_size": 10, "output": "bare"},
    {"op": "rope", "input": "bare", "positions": "at", "head_size": 10, "rotary_size": 4, "theta": 50,
     "scaling": {"rope_type": "longrope", "factor": 8, "divisors": {"0": 1.5, "1": 3},
                 "attention_factor": 1.2}, "output": "long"},
    {"op": "rope", "input": "x", "positions": "at", "head_size": 20, "theta": 500, "output": "part",
     "scaling": {"rope_type": "proportional", "factor": 1, "partial_rotary_factor": 0.25}}],
  "outputs": ["ragged", "normed", "linear", "yarn", "long", "part"]})";

}  // namespace

TEST_CASE("embedding, head_norm and rope match the reference on their own", "[heads]") {
  check_graphs({{kLoneOps, 7, 5}});
}

}  // namespace mpk::test
