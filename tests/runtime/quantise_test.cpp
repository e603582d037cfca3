// Quantising a matrix as it loads.
#include "runtime/checkpoint/quantise.h"

#include <cmath>

#include "tests/support/catch.h"
#include "tests/support/graphs.h"

namespace mpk::test {

TEST_CASE("a matrix with a NaN or an infinity is not quantised, in any format") {
  using enum DType;
  const auto form = [](DType codes, DType scales, i64 groups, bool tensor_scale) {
    QuantisedForm result{{"w", codes, {4, 64}}, {"s", scales, {4, groups}}, std::nullopt};
    if (tensor_scale) result.tensor_scale = TensorInfo{"t", f32, {1}};
    return result;
  };
  for (const QuantisedForm& to :
       {form(fp8_e4m3, f32, 1, false), form(fp6_e2m3, fp8_e4m3, 2, true),
        form(fp4_e2m1, fp8_e4m3, 4, true), form(fp4_e2m1, ue8m0, 2, false)}) {
    for (const double bad : {NAN, -NAN, INFINITY}) {
      const HostTensor matrix =
          tensor_of({"w", bf16, {4, 64}}, [&](i64 i) { return i == 170 ? bad : 1; });
      check_has(error_of([&] { quantise(matrix, to); }), R"(tensor "w" has a NaN or an infinity)");
    }
  }
}

}  // namespace mpk::test
