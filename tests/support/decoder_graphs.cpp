#include "tests/support/decoder_graphs.h"

#include "runtime/io/json.h"

namespace mpk::test {
namespace {

struct AttentionShape {
  int head_size, group, key_heads;
  int sequences, rows;  ///< Rows of each sequence.
  int pages;            ///< Of each sequence.
  int window = 0;
  bool turns = true;  ///< With Q/K norm and RoPE.
  const char* type = "bf16";
  int workers = 132;
};

Json integers(const Json& shape) { return {{"shape", shape}, {"dtype", "i32"}}; }

GraphCase attention_case(const AttentionShape& s) {
  const int batch = s.sequences * s.rows;
  const int width = s.key_heads * s.head_size;
  const Json cache{{"shape", {s.sequences * s.pages, 64, width}}};
  Json graph{
      {"version", 1},
      {"dtype", s.type},
      {"dims", {{"batch", batch}}},
      {"inputs",
       {{"q", {{"shape", {batch, width * s.group}}}},
        {"k", {{"shape", {batch, width}}}},
        {"v", {{"shape", {batch, width}}}},
        {"positions", integers({s.sequences})},
        {"pages", integers({s.sequences, s.pages})}}},
      {"weights", {{"q_gain", {{"shape", {s.head_size}}}}, {"k_gain", {{"shape", {s.head_size}}}}}},
      {"state", {{"keys", cache}, {"values", cache}}},
      {"outputs", {"a"}}};
  for (const std::string name : {"q", "k"}) {
    if (!s.turns) break;
    graph["layers"].push_back(
        {{"op", "head_norm"}, {"input", name}, {"weight", name + "_gain"}, {"output", name}});
    graph["layers"].push_back({{"op", "rope"},
                               {"input", name},
                               {"positions", "positions"},
                               {"head_size", s.head_size},
                               {"theta", 1e4},
                               {"output", name}});
  }
  Json attention = Json::parse(R"({"op": "attention", "query": "q", "key": "k", "value": "v",
    "key_cache": "keys", "value_cache": "values", "positions": "positions", "pages": "pages",
    "output": "a"})");
  attention["head_size"] = s.head_size;
  if (s.window > 0) attention["window"] = s.window;
  graph["layers"].push_back(attention);
  return {graph.dump(), s.workers, batch > 4 ? batch - 2 : batch};
}

GraphCase family_case(const std::string& name, const Json& dims, int live_rows) {
  Json graph = Json::parse(contents(shipped(name)));
  graph["dims"].update(dims);
  return {graph.dump(), 132, live_rows};
}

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

std::string choice_graph(int rows, int width, const char* type) {
  Json graph = Json::parse(R"({"version": 1,
    "layers": [{"op": "argmax", "input": "logits", "output": "best"},
               {"op": "sample", "input": "logits", "temperature": "temperature", "top_k": "top_k",
                "top_p": "top_p", "seed": "seed", "positions": "positions", "output": "drawn"}],
    "outputs": ["best", "drawn"]})");
  graph["inputs"]["logits"] = {{"shape", {rows, width}}, {"dtype", type}, {"std", 3}};
  for (const char* name : {"temperature", "top_p"})
    graph["inputs"][name] = {{"shape", {rows}}, {"dtype", "f32"}};
  for (const char* name : {"top_k", "seed", "positions"}) graph["inputs"][name] = integers({rows});
  return graph.dump();
}

std::vector<GraphCase> decoder_cases() {
  std::vector<GraphCase> cases;
  for (const AttentionShape& shape : std::vector<AttentionShape>{
           {64, 3, 3, 1, 1, 40},
           {128, 4, 8, 1, 1, 130},
           {128, 5, 2, 9, 1, 6, 100},
           {96, 1, 5, 3, 1, 9, 0, true, "f16"},
           {256, 2, 1, 4, 1, 12},
           {64, 7, 2, 64, 1, 3, 0, false},
           {64, 12, 1, 2, 2, 5, 1, false, "bf16", 1},
           {128, 2, 2, 1, 128, 9},
           {64, 71, 1, 2, 1, 4, 0, true, "bf16", 7},
           {96, 3, 3, 2, 37, 5, 50},
           {256, 4, 1, 1, 70, 4, 0, false, "f16"},
           {128, 1, 1, 3, 1, 80, 0, true, "bf16", 1},
       }) {
    cases.push_back(attention_case(shape));
  }
  cases.push_back({kLoneOps, 7, 5});
  cases.push_back({choice_graph(40, 1003), 132, 39});
  cases.push_back({choice_graph(24, 151'936), 131, 24});
  cases.push_back({choice_graph(64, 5, "bf16"), 1, 64});
  cases.push_back(family_case("llama", {{"window", 70}, {"mlp_bias", true}, {"tied", true}}, 3));
  cases.push_back(family_case("qwen2", {{"batch", 50}, {"sequences", 1}}, 33));
  cases.push_back(family_case("qwen3", {{"head_size", 128}}, 4));
  return cases;
}

}  // namespace mpk::test
