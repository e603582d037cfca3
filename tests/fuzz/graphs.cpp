// A graph is read. A small one is compiled too, and a tiny one runs in test mode.
#include <algorithm>

#include "compiler/check/test_mode.h"
#include "runtime/io/fail.h"
#include "runtime/io/file.h"
#include "tests/fuzz/targets.h"
#include "tests/ops/cases/cases.h"

namespace mpk::test {
namespace {

void fuzz_graph(std::string_view text) {
  const Graph graph = read_graph(text, {});
  if (!is_small(graph, 32, 1 << 18)) return;
  const Plan plan = must_verify([&] { return compile_text(text, host_options(2)); });
  if (!is_small(graph, 32, 1 << 15)) return;
  // The verdict does not count, since a formula can be as ill-conditioned as it likes.
  Harness harness(plan, {.device = Device::cpu});
  try {
    run_test(harness, std::array{random_data(0)}, plan.batch());
  } catch (const RunError&) {
    return;  // Random data can put an index out of range.
  }
}

void write_graphs(const std::filesystem::path& folder) {
  for (const std::string& graph : seed_graphs())
    write_file(folder / std::to_string(checksum(graph)), {graph});
}

}  // namespace

const FuzzTarget kGraphTarget{"graph", fuzz_graph, write_graphs};

std::vector<std::string> seed_graphs() {
  std::vector<std::string> graphs;
  for (const auto& file : std::filesystem::directory_iterator(MPK_SOURCE_DIR "/graphs")) {
    if (file.is_directory()) continue;
    Json graph = read_json_object(file);
    for (const auto& dim : graph["dims"].items()) {
      if (dim.key() == "layers") dim.value() = 1;
      if (dim.value().is_number_integer() && dim.value() > 512) dim.value() = 256;
    }
    graphs.push_back(to_text(graph));
  }
  for (const auto& cases :
       {map_cases(), view_cases(), small_layer_cases(), arrange_cases(), delay_cases(),
        delta_cases(), draft_cases(), penalty_cases(), plain_op_cases(), integer_cases(),
        attention_option_cases(false), fp8_cache_cases(false)}) {
    for (const GraphCase& each : cases) graphs.push_back(each.json);
  }
  return graphs;
}

bool is_small(const Graph& graph, size_t layers, size_t elements) {
  const auto fits = [&](const Value& value) { return value.elements() <= elements; };
  return graph.layers.size() <= layers && std::ranges::all_of(graph.values, fits);
}

Plan must_verify(const std::function<Plan()>& compile) {
  try {
    return compile();
  } catch (const InputError& error) {
    if (std::string_view(error.what()).find("the plan fails verification") == std::string::npos)
      throw;
    throw std::logic_error(error.what());
  }
}

}  // namespace mpk::test
