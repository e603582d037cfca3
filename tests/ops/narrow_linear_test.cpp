// linear with FP8, FP6 and FP4 weights and inputs.

#include "tests/ops/cases/cases.h"
#include "tests/support/catch.h"
#include "tests/support/device.h"

namespace mpk::test {

TEST_CASE("narrow linears match the reference", "[narrow]") { check_graphs(narrow_cases()); }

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
