// What test mode passes and fails.
#include <array>
#include <cmath>

#include "compiler/check/reference.h"
#include "tests/support/catch.h"
#include "tests/support/checks.h"

namespace mpk::test {

TEST_CASE("the comparison rejects zeros, a NaN and one wrong element") {
  const Doubles reference = to_doubles(random_data(0)({{"y", DType::f32, {8, 4096}}}));
  const auto after = [&](const std::function<void(Doubles&)>& change) {
    Doubles actual = reference;
    change(actual);
    return compare(actual, reference, 4096);
  };
  CHECK(after([](Doubles& y) { y[5] *= 1.004; }).passed());
  CHECK_FALSE(after([](Doubles& y) { y.assign(y.size(), 0); }).passed());
  CHECK_FALSE(after([](Doubles& y) { y[5] = NAN; }).passed());
  const Comparison one_wrong = after([](Doubles& y) { y[5] += 0.4; });
  CHECK(one_wrong.relative_l2() < kRelativeL2Bound);
  CHECK_FALSE(one_wrong.passed());
}

TEST_CASE("test mode takes an infinity for a mask, which must match") {
  const double mask = -INFINITY;
  const std::array reference{1.0, mask};
  CHECK(compare(reference, reference, 2).passed());
  for (const auto& wrong : {std::array{1.0, 0.0}, {1.0, -mask}, {0.0, mask}, {mask, mask}}) {
    CHECK_FALSE(compare(wrong, reference, 2).passed());
  }
}

TEST_CASE("test mode sees a write to a row that is not live") {
  const Plan broken = altered(small_stack(), [](PlanData& data) {
    for (Operation& operation : data.table.operations) operation.rows_per_item = 2;
  });
  CHECK(test_plan(broken, {.device = Device::cpu}, 2).outputs[0].stray_write);
}

TEST_CASE("test mode follows untouched rows through conversions") {
  const Plan plan = compile_text(R"({"version": 1,
    "inputs": {"x": {"shape": [4, 5, 64]}, "counts": {"shape": [4], "dtype": "i32"}},
    "weights": {"w": {"shape": [4, 32, 64]}},
    "layers": [{"op": "grouped_linear", "input": "x", "weight": "w", "counts": "counts", "output": "y"},
               {"op": "cast", "input": "y", "dtype": "f32", "output": "wide"},
               {"op": "quantize", "input": "y", "dtype": "fp8_e4m3", "output": "narrow"}],
    "outputs": ["wide", "narrow"]})",
                                 host_options(7));
  check_passes(plan, {.device = Device::cpu}, 4);
}

}  // namespace mpk::test
