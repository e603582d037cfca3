#include <iostream>
#include <sstream>

#include "tests/ops/cases/cases.h"
#include "tests/support/catch.h"
#include "tests/support/device.h"

namespace mpk::test {

TEST_CASE("a narrow MMA that disagrees with its emulation gives way to it, with a warning",
          "[narrow]") {
  for (const int cc : rungs()) {
    const Plan plan = compile_text(narrow_mma_graph(true), device_options(cc, 7));
    const bool has_narrow_mma = PlanData::of(plan).config.narrow_mma != NarrowMma::none;
    CHECK((has_narrow_mma || cc != 120));
    // No difference is within a negative tolerance.
    for (const float tolerance : {on_device().mma_tolerance, -1.0F}) {
      CAPTURE(cc, tolerance);
      const std::ostringstream warnings;
      std::streambuf* const own = std::cerr.rdbuf(warnings.rdbuf());
      const TestReport report =
          test_plan(plan, {.device = Device::gpu, .mma_tolerance = tolerance}, 8);
      std::cerr.rdbuf(own);
      CHECK(report.passed());
      CHECK(warnings.str().empty() == (!has_narrow_mma || tolerance > 0));
    }
  }
}

}  // namespace mpk::test
