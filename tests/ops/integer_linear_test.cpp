// linear and grouped_linear with int4 weights.
#include "compiler/check/reference.h"
#include "tests/ops/cases/cases.h"
#include "tests/support/catch.h"
#include "tests/support/device.h"

namespace mpk::test {

TEST_CASE("int4 linears match the reference", "[int4]") { check_graphs(integer_cases()); }

TEST_CASE("wide int4 linears match the reference", "[int4]") {
  check_graphs(wide_integer_cases(), [](const Plan& plan, const SessionOptions& options, int live) {
    CHECK(PlanData::of(plan).config.wide);
    check_passes(plan, options, live);
  });
}

TEST_CASE("each int4 code, less each zero point, is exact", "[int4]") {
  Json graph = Json::parse(R"({"version": 1,
    "inputs": {"x": {"shape": [32, 32]}},
    "weights": {"w": {"shape": [16, 32], "dtype": "int4", "scales": "s", "zero_points": "z", "order": "o"},
                "s": {"shape": [16, 2]}, "z": {"shape": [16, 2], "dtype": "int4"},
                "o": {"shape": [32], "dtype": "i32"}},
    "layers": [{"op": "linear", "input": "x", "weight": "w", "dtype": "f32", "output": "y"}],
    "outputs": ["y"]})");
  graph["dtype"] = GENERATE("bf16", "f16");
  Harness harness(compile_text(graph.dump(), device_options(each_rung())), on_device());
  harness.load([](const Value& value) {
    return tensor_of(value, [&](i64 i) -> double {
      if (value.name == "x") return i / 32 == i % 32 ? 1 : 0;
      if (value.name == "o") return static_cast<int>((i + 1) % 32);
      if (value.name == "s") return i % 2 == 0 ? 0.75 : -3;
      return static_cast<int>(value.name == "w" ? i % 16 : i / 2) - 8;
    });
  });
  harness.run(32);
  const Doubles y = to_doubles(harness.outputs()[0]);
  for (int k = 0; k < 32; ++k) {
    for (int row = 0; row < 16; ++row)
      REQUIRE(y[(k + 1) % 32 * 16 + row] == (k % 16 - row) * (k < 16 ? 0.75 : -3));
  }
}

TEST_CASE("int4 is refused by name where it cannot serve", "[int4]") {
  const Json good = Json::parse(integer_cases()[4].json);
  for (const auto& [path, value, message] :
       {std::tuple{"/inputs/x/dtype", R"("int4")", "only a weight can be int4"},
        {"/weights/as/dtype", R"("ue8m0")", "those of int4 must be f32, bf16 or f16"},
        {"/weights/az/shape", "[176, 1]", "must be int4 [176, 5]"},
        {"/weights/ao/shape", "[64]", "must be i32 [640]"},
        {"/weights/a/dtype", R"("fp4_e2m1")", "only an int4 weight with scales"},
        {"/layers/0/weight", R"("ao")", "i32 only as the order"},
        {"/layers/0", R"({"op": "dequantize", "input": "a", "output": "n"})", "only the weight of"},
        {"/layers/0", R"({"op": "cast", "input": "x", "dtype": "int4", "output": "n"})",
         "cannot be int4"},
        {"/layers/0", R"({"op": "quantize", "input": "x", "dtype": "fp8_e4m3", "output": "n"})",
         R"(is int4, but input "n" is fp8_e4m3)"}}) {
    Json graph = good;
    graph[Json::json_pointer(path)] = Json::parse(value);
    check_has(error_of([&] { compile_text(graph.dump(), host_options(7)); }), message);
  }
}

}  // namespace mpk::test
