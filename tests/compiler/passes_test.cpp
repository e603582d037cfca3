#include "compiler/passes/passes.h"

#include <set>

#include "compiler/lower/linear_tiling.h"
#include "tests/support/catch.h"
#include "tests/support/graphs.h"

namespace mpk::test {
namespace {

/// The members of each wave.
std::vector<size_t> waves_of(const std::string& name, const std::map<std::string, i64>& dims = {}) {
  std::vector<size_t> sizes;
  const Graph graph = read_graph(contents(shipped(name)), dims);
  for (const Wave& wave : fuse(graph, {find_rung(90), 132}).waves) {
    sizes.push_back(wave.size());
  }
  return sizes;
}

Table table_of(const std::string& name, const std::map<std::string, i64>& dims = {}) {
  return PlanData::of(compile_file(shipped(name), host_options(132, dims))).table;
}

}  // namespace

TEST_CASE("norm, SiLU-mul and residual fuse, and linears of one input merge") {
  using Sizes = std::vector<size_t>;
  CHECK(waves_of("mlp") == Sizes{1, 1});
  CHECK(waves_of("mlp_silu") == Sizes{1});
  CHECK(waves_of("mlp_gate_up") == Sizes{2});
  CHECK(waves_of("diamond") == Sizes{1, 2, 1});
  CHECK(waves_of("mlp_stack", {{"layers", 2}}) == Sizes{1, 1, 1, 1});
}

TEST_CASE("a wave is spread over nearly all workers, one task each") {
  const Table table = table_of("mlp_gate_up");
  std::set<int> workers;
  for (const Task& task : table.tasks) CHECK(workers.insert(task.worker).second);
  CHECK(workers.size() >= 120);
}

TEST_CASE("each all-to-all dependency is one event") {
  CHECK(table_of("mlp").events.size() == 1);
  CHECK(table_of("diamond").events.size() == 1);
  CHECK(table_of("mlp_gate_up").events.empty());
  // The other events are those of the tasks that empty its mailboxes.
  const Table stack = table_of("mlp_stack");
  std::set<int> waits;
  for (const Task& task : stack.tasks) {
    if (task.operation < 72 && task.wait != kNoEvent) waits.insert(task.wait);
  }
  CHECK(waits.size() == 71);
}

TEST_CASE("activation memory does not grow with depth") {
  CHECK(table_of("mlp_stack", {{"layers", 8}}).bytes_of(Buffer::workspace) ==
        table_of("mlp_stack", {{"layers", 80}}).bytes_of(Buffer::workspace));
}

TEST_CASE("K is split where activations would outweigh weights") {
  CHECK(table_of("mlp_stack", {{"layers", 1}, {"batch", 1}}).operations.size() == 2);
  // At 64 rows the norm is an operation of its own, too.
  CHECK(table_of("mlp_stack", {{"layers", 1}, {"batch", 64}}).operations.size() == 4);
}

TEST_CASE("a product leaves workers to its eager readers, where that costs little") {
  const auto tasks_with = [](int readers) {
    const linear::Variant types{.type = DType::bf16, .weights = DType::fp8_e4m3, .line_scales = 1};
    const LinearProblem problem{.types = types,
                                .rows = 1,
                                .blocks = 2048 / types.format().block_k(),
                                .norm = true,
                                .lines = {5120},
                                .eager_readers = readers};
    return ceil_div(5120, choose_tiling(problem, {find_rung(90), 132}).variant.weight_rows);
  };
  CHECK(tasks_with(0) == 128);
  CHECK(tasks_with(8) <= 124);
}

TEST_CASE("every rung's plans stay within its shared memory") {
  for (const Rung& rung : ladder()) {
    for (const int batch : {1, 8, 64, 512}) {
      const Plan plan =
          compile_file(shipped("mlp"),
                       {.cc = rung.cc, .dims = {{"batch", batch}}, .kernel = KernelFor::nothing});
      CHECK(shared_bytes(PlanData::of(plan).config) <= rung.shared_bytes);
      CHECK(PlanData::of(plan).table.workers == rung.sms);
    }
  }
}

TEST_CASE("the worker is wide where most of the time goes to many rows") {
  const auto is_wide = [](int many, int one_row_depth) {
    const std::string graph = R"({"version": 1, "dims": {"many": 1, "k": 64},
      "inputs": {"x": {"shape": ["many", 2048]}, "y": {"shape": [1, "k"]}},
      "weights": {"w": {"shape": [2048, 2048]}, "v": {"shape": [1024, "k"]}},
      "layers": [{"op": "linear", "input": "x", "weight": "w", "output": "a"},
                 {"op": "linear", "input": "y", "weight": "v", "output": "b"}],
      "outputs": ["a", "b"]})";
    const Plan plan =
        compile_text(graph, host_options(132, {{"many", many}, {"k", one_row_depth}}));
    return PlanData::of(plan).config.wide != 0;
  };
  CHECK_FALSE(is_wide(128, 64));
  CHECK(is_wide(600, 64));
  CHECK(is_wide(2048, 64));
  CHECK_FALSE(is_wide(2048, 1 << 18));
}

}  // namespace mpk::test
