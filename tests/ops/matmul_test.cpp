// batched_linear and prenorm_linear.

#include "tests/ops/cases/cases.h"
#include "tests/support/catch.h"
#include "tests/support/device.h"

namespace mpk::test {

TEST_CASE("batched_linear and prenorm_linear match the reference", "[matmul]") {
  check_graphs(matmul_cases());
}

TEST_CASE("a sum of products takes every matrix of an input that it converts", "[matmul]") {
  const Plan plan = compile_text(R"({"version": 1,
    "inputs": {"x": {"shape": [4, 5, 64], "dtype": "f32"}}, "weights": {"w": {"shape": [4, 8, 64]}},
    "layers": [{"op": "batched_linear", "input": "x", "weight": "w", "reduce": true, "output": "y"}],
    "outputs": ["y"]})",
                                 host_options(7));
  check_passes(plan, {.device = Device::cpu}, 2);
}

TEST_CASE("batched_linear refuses a gap past its columns, and a sum over the batch", "[matmul]") {
  check_has(
      error_of([] { compile_file(shipped("batched_linear"), host_options(7, {{"out", 100}})); }),
      R"(its gap is at 128, but weight "w" gives only 100 columns)");
  check_has(error_of([] {
              compile_text(R"({"version": 1, "dims": {"batch": 6},
                "inputs": {"a": {"shape": ["batch", 4, 64]}, "w": {"shape": [6, 8, 64]}},
                "layers": [{"op": "scale", "input": "a", "factor": 2, "output": "b"},
                  {"op": "batched_linear", "input": "b", "weight": "w", "reduce": true, "output": "y"}],
                "outputs": ["y"]})",
                           host_options(7));
            }),
            R"(it reads all of "b")");
}

}  // namespace mpk::test
