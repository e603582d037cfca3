#include "tests/ops/cases/cases.h"

namespace mpk::test {
namespace {

GraphCase deep_case(const char* name, const Json& dims, int workers, int live) {
  Json graph = Json::parse(contents(shipped(name)));
  graph["dims"].update(dims);
  return {graph.dump(), workers, live};
}

}  // namespace

std::vector<GraphCase> mailbox_cases() {
  const auto stack = [](int batch) {
    return Json{{"batch", batch}, {"layers", 7}, {"hidden", 256}, {"inter", 1152}};
  };
  const Json drafts{{"layers", 4}, {"batch", 8},    {"sequences", 1},
                    {"heads", 4},  {"kv_heads", 1}, {"head_size", 128}};
  return {deep_case("mlp_stack", stack(3), 5, 2),
          losslessly(deep_case("mlp_stack", stack(1), 132, 1)),
          deep_case("mlp_stack", stack(8), 7, 8),
          deep_case("qwen3", {{"layers", 4}}, 7, 2),
          deep_case("qwen3_moe", {{"layers", 4}, {"batch", 1}, {"sequences", 1}}, 7, 1),
          deep_case("qwen3", drafts, 7, 8)};
}

}  // namespace mpk::test
