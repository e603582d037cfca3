#include "tests/ops/cases/cases.h"

namespace mpk::test {
namespace {

Json i32_tensor(const Json& shape) { return {{"shape", shape}, {"dtype", "i32"}}; }

}  // namespace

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
        {"positions", i32_tensor({s.sequences})},
        {"pages", i32_tensor({s.sequences, s.pages})}}},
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
  attention.update({{"causal", s.causal}, {"skip_first", s.skip_first}});
  if (s.window > 0) attention["window"] = s.window;
  graph["layers"].push_back(attention);
  if (s.ragged) {
    graph["inputs"]["starts"] = graph["inputs"]["positions"];
    graph["inputs"]["positions"]["row_starts"] = "starts";
  }
  // The reference does not know which later rows are live.
  return {graph.dump(), s.workers, batch > 4 && s.causal ? batch - 2 : batch};
}

}  // namespace mpk::test
