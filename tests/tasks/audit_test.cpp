#include "tests/tasks/audit.h"

#include "runtime/plan/ladder.h"
#include "tests/ops/cases/cases.h"
#include "tests/support/catch.h"

namespace mpk::test {
namespace {

/// The ops that a decoder fuses or leaves to its sampler.
constexpr const char* kUnfusedOps = R"({"version": 1, "dims": {"batch": 6},
  "inputs": {"ids": {"shape": ["batch"], "dtype": "i32"}, "at": {"shape": [2], "dtype": "i32"},
             "logits": {"shape": ["batch", 9001], "dtype": "f32"},
             "temperature": {"shape": ["batch"], "dtype": "f32"},
             "top_p": {"shape": ["batch"], "dtype": "f32"}, "top_k": {"shape": ["batch"], "dtype": "i32"},
             "seed": {"shape": ["batch"], "dtype": "i32"}, "place": {"shape": ["batch"], "dtype": "i32"},
             "stops": {"shape": ["batch", 3], "dtype": "i32"}},
  "state": {"tokens": {"shape": ["batch"], "dtype": "i32"}, "positions": {"shape": ["batch"], "dtype": "i32"},
            "kept": {"shape": ["batch", 2100]}},
  "weights": {"table": {"shape": [103, 2100]}, "gain": {"shape": [20]}},
  "layers": [
    {"op": "embedding", "input": "ids", "weight": "table", "output": "e"},
    {"op": "head_norm", "input": "e", "weight": "gain", "output": "normed"},
    {"op": "rope", "input": "normed", "positions": "at", "head_size": 20, "theta": 500, "output": "turned"},
    {"op": "argmax", "input": "logits", "output": "best"},
    {"op": "sample", "input": "logits", "temperature": "temperature", "top_k": "top_k",
     "top_p": "top_p", "seed": "seed", "positions": "place", "output": "drawn"},
    {"op": "take_rows", "input": "table", "rows": "ids", "output": "taken"},
    {"op": "store", "input": "taken", "output": "kept"},
    {"op": "advance", "input": "drawn", "tokens": "tokens", "positions": "positions",
     "last_positions": "place", "stop_tokens": "stops", "output": "next"}],
  "outputs": ["normed", "turned", "best", "drawn"]})";

GraphCase decoder_with(const std::string& name, const Json& dims, int workers, int live_rows) {
  Json graph = Json::parse(contents(shipped(name)));
  graph["dims"].update(dims);
  return {graph.dump(), workers, live_rows};
}

/// A few small graphs that have every task type between them.
std::vector<GraphCase> every_type_cases() {
  return {{kUnfusedOps, 7, 6},
          decoder_with("qwen3_moe", Json::object(), 7, 4),
          {grouped_forms_graph(9, 64, 16, -1, false), 7, 9},
          expert_cases().front(),
          plain_op_cases().back(),
          penalty_cases().front(),
          draft_cases().front(),
          arrange_cases().front(),
          delay_cases().front(),
          delta_cases().front(),
          narrow_cases().back(),
          matmul_cases().front(),
          wide_product_cases().front(),
          prompt_attention_cases().front(),
          small_layer_cases()[1],
          mailbox_cases().front(),
          mqa_cases().front()};
}

/// A task type with no twin runs a user's code, and declares all of each tensor.
std::set<std::string> types_with_twins() {
  std::set<std::string> names;
  for (const TaskType* type : task_types()) {
    if (type->run != nullptr) names.emplace(type->name);
  }
  return names;
}

Audit audit_of(const std::vector<GraphCase>& graphs) {
  Audit audit;
  for (const GraphCase& graph : graphs) {
    audit.add(graph);
    for (const auto& [type, fault] : std::exchange(audit.faults, {}))
      FAIL_CHECK(type << ": " << fault << "\nin " << graph.json);
  }
  CHECK_FALSE(audit.types.empty());
  return audit;
}

}  // namespace

TEST_CASE("every task type's twin touches only what it declares", "[audit]") {
  CHECK(audit_of(every_type_cases()).types == types_with_twins());
}

TEST_CASE("the twins keep to their declarations in the ops' cases", "[audit]") {
  for (const auto cases :
       {plain_op_cases, map_cases, view_cases, small_layer_cases, matmul_cases, mqa_cases,
        narrow_cases, grouped_cases, expert_cases, arrange_cases, delay_cases})
    audit_of(cases());
}

TEST_CASE("the twins keep to their declarations in decoders", "[audit]") {
  audit_of({decoder_with("llama", {{"window", 70}, {"mlp_bias", true}}, 132, 3),
            decoder_with("qwen2", {{"batch", 50}, {"sequences", 1}}, 7, 33),
            decoder_with("qwen3", {{"batch", 1}, {"sequences", 1}, {"head_size", 128}}, 132, 1)});
}

TEST_CASE("the twins keep to their declarations in random graphs", "[audit]") {
  std::vector<GraphCase> graphs(56);
  for (int seed = 0; GraphCase& graph : graphs) {
    graph = seed % 4 == 3 ? random_stateful_case(seed) : random_case(seed);
    graph.host_cc = ladder()[seed++ / 3 % ladder().size()].cc;
  }
  audit_of(graphs);
}

TEST_CASE("the audit catches a narrowed declaration, in every task type", "[audit]") {
  for (const bool write : {false, true}) {
    Audit audit{.alter = [=](Access& access) {
      if (access.write == write) access.byte_end -= (access.byte_end - access.byte_begin) / 2;
    }};
    for (const GraphCase& graph : every_type_cases()) audit.add(graph);
    for (const std::string& type : types_with_twins()) {
      CAPTURE(type, write);
      if (!write && type == "clear") continue;  // It reads nothing.
      check_has(audit.faults[type], write ? "writes bytes" : "reads ");
    }
  }
}

TEST_CASE("the audit catches a declaration that lacks one byte", "[audit]") {
  for (const bool write : {false, true}) {
    Audit audit{.alter = [=](Access& access) { access.byte_end -= access.write == write ? 1 : 0; }};
    audit.add(plain_op_cases().back());
    CHECK(audit.faults.size() == audit.types.size());
  }
}

}  // namespace mpk::test
