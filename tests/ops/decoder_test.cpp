// The decoder's ops together, in the graphs of the model families.
#include <array>

#include "runtime/io/json.h"
#include "tests/support/catch.h"
#include "tests/support/device.h"

namespace mpk::test {
namespace {

GraphCase family_case(const std::string& name, const Json& dims, int live_rows) {
  Json graph = Json::parse(contents(shipped(name)));
  graph["dims"].update(dims);
  return {graph.dump(), 132, live_rows};
}

}  // namespace

TEST_CASE("the model families match the reference", "[decoder]") {
  check_graphs({family_case("llama", {{"window", 70}, {"mlp_bias", true}, {"tied", true}}, 3),
                family_case("qwen2", {{"batch", 50}, {"sequences", 1}}, 33),
                family_case("qwen3", {{"head_size", 128}}, 4)});
}

TEST_CASE("a token, position or page out of range is a named error", "[decoder][faults]") {
  Harness harness(compile_file(shipped("qwen3"), device_options()), on_device());
  for (const std::string name : {"tokens", "positions", "pages"}) {
    harness.load([&](const Value& value) {
      return value.name == name ? tensor_of(value, [](i64) { return 99'999; })
                                : random_data(0)(value);
    });
    check_has(error_of<RunError>([&] { harness.run(4); }), "99999, which is out of range");
  }
  CHECK(run_test(harness, std::vector{random_data(0)}, 4).passed());
}

TEST_CASE("a negative position is no error, however far below zero", "[decoder]") {
  Harness harness(compile_file(shipped("qwen3"), device_options()), on_device());
  const DataSource skipping = [](const Value& value) {
    if (value.name != "positions") return random_data(0)(value);
    return tensor_of(value, [](i64 i) { return std::array{INT32_MIN, 70, -1, 0}[i % 4]; });
  };
  CHECK(run_test(harness, std::vector{skipping, random_data(0)}, 4).passed());
}

}  // namespace mpk::test
