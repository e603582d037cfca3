// The machine code of int4 weights.
#include "tests/kernel/sass.h"
#include "tests/ops/cases/cases.h"
#include "tests/support/catch.h"
#include "tests/support/graphs.h"

namespace mpk::test {

TEST_CASE("int4 linears and experts use no local memory", "[.spills]") {
  for (const int cc : {90, 120}) {
    for (const GraphCase& graph : {integer_cases()[0], integer_cases()[2], integer_cases()[7],
                                   wide_integer_cases()[0], wide_integer_cases()[1]}) {
      check_is_clean(cc, graph);
    }
  }
}

}  // namespace mpk::test
