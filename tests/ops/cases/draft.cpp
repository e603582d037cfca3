#include "tests/ops/cases/cases.h"

namespace mpk::test {
namespace {

/// With three ids, many drafts are right by chance.
constexpr const char* kRound = R"({"version": 1,
  "inputs": {"logits": {"shape": ["batch", "rows", 3], "dtype": "f32"},
    "temperature": {"shape": ["batch"], "dtype": "f32"}, "top_p": {"shape": ["batch"], "dtype": "f32"},
    "top_k": {"shape": ["batch"], "dtype": "i32"}, "seed": {"shape": ["batch"], "dtype": "i32"},
    "slots": {"shape": ["batch"], "dtype": "i32"}, "penalties": {"shape": ["batch", 3], "dtype": "f32"},
    "last": {"shape": ["batch"], "dtype": "i32"}, "stops": {"shape": ["batch", 2], "dtype": "i32"},
    "least": {"shape": [1], "dtype": "i32"}},
  "state": {"tokens": {"shape": ["batch"], "dtype": "i32"}, "positions": {"shape": ["batch"], "dtype": "i32"},
    "history": {"shape": ["batch", "context"], "dtype": "i32"}, "marks": {"shape": ["batch", 2, 3], "dtype": "f32"}},
  "layers": [
    {"op": "lookup", "input": "tokens", "positions": "positions", "history": "history", "drafts": "drafts", "output": "drafted"},
    {"op": "sample", "input": "logits", "temperature": "temperature", "top_k": "top_k", "top_p": "top_p",
     "seed": "seed", "positions": "positions", "penalties": "penalties", "slots": "slots", "marks": "marks",
     "drafts": "drafted", "output": "chosen"},
    {"op": "advance", "input": "chosen", "tokens": "tokens", "positions": "positions", "last_positions": "last",
     "stop_tokens": "stops", "drafts": "drafted", "least_hits": "least", "history": "history", "slots": "slots",
     "marks": "marks", "goes_on": "goes_on", "output": "next"},
    {"op": "lookup", "input": "tokens", "positions": "positions", "history": "history", "drafts": 9, "output": "later"},
    {"op": "scale", "input": "marks", "factor": 1, "output": "counted"}],
  "outputs": ["drafted", "chosen", "next", "goes_on", "later", "counted"]})";

}  // namespace

std::vector<GraphCase> draft_cases() {
  std::vector<GraphCase> cases;
  for (const auto& [batch, drafts, context] :
       {std::array{40, 7, 24}, {3, 15, 9000}, {300, 2, 50}}) {
    Json graph = Json::parse(kRound);
    graph["dims"] = {
        {"batch", batch}, {"drafts", drafts}, {"rows", drafts + 1}, {"context", context}};
    cases.push_back({graph.dump(), 7, batch});
  }
  return cases;
}

}  // namespace mpk::test
