// linear with FP8, FP6 and FP4 weights and inputs.

#include <cmath>

#include "compiler/check/reference.h"
#include "tests/ops/cases/cases.h"
#include "tests/support/catch.h"
#include "tests/support/device.h"

namespace mpk::test {

TEST_CASE("narrow linears match the reference", "[narrow]") { check_graphs(narrow_cases()); }

TEST_CASE("a NaN among FP8 weights or scales makes its own results NaN", "[narrow]") {
  const std::string graph = R"({"version": 1,
    "inputs": {"x": {"shape": [2, 256]}},
    "weights": {"e4m3": {"shape": [16, 256], "dtype": "fp8_e4m3"},
                "e5m2": {"shape": [16, 256], "dtype": "fp8_e5m2"},
                "fp4": {"shape": [16, 256], "dtype": "fp4_e2m1", "scales": "scales"},
                "scales": {"shape": [16, 16], "dtype": "fp8_e4m3"}},
    "layers": [{"op": "linear", "input": "x", "weight": "e4m3", "output": "a"},
               {"op": "linear", "input": "x", "weight": "e5m2", "output": "b"},
               {"op": "linear", "input": "x", "weight": "fp4", "output": "c"}],
    "outputs": ["a", "b", "c"]})";
  Harness harness(compile_text(graph, device_options(each_rung())), on_device());
  harness.load([](const Value& value) {
    if (bits_of(value.dtype) != 8) return random_data(0)(value);
    return tensor_of(value, [&](i64 i) { return i == 3 * columns_of(value) + 7 ? NAN : 1; });
  });
  harness.run(2);
  for (const HostTensor& output : harness.outputs()) {
    CAPTURE(output.info.name);
    const Doubles values = to_doubles(output);
    for (size_t i = 0; i < values.size(); ++i) CHECK(std::isnan(values[i]) == (i % 16 == 3));
  }
}

TEST_CASE("types that cannot meet are refused by name", "[narrow]") {
  const Json good = Json::parse(narrow_mma_graph(false));
  for (const auto& [path, value, message] :
       {std::tuple{"/layers/0/dtype", R"("f16")", "must be fp8, fp6 or fp4, not f16"},
        {"/layers/0/group", "64", "16, 32 or 128, not 64"},
        {"/layers/0/scale_dtype", R"("bf16")", "f32, fp8_e4m3 or ue8m0, not bf16"},
        {"/layers/1", R"({"op": "cast", "input": "y0", "dtype": "f32", "output": "y1"})",
         "takes dequantize"},
        {"/weights/w1", R"({"shape": [200, 640]})", R"(is bf16, but input "y0" is fp8_e4m3)"},
        {"/weights/w1s/shape", "[3, 5]", "needs one for the whole"}}) {
    Json graph = good;
    graph[Json::json_pointer(path)] = Json::parse(value);
    check_has(error_of([&] { compile_text(graph.dump(), host_options(7)); }), message);
  }
}

}  // namespace mpk::test
