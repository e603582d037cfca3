// The machine code of lossless weights.
#include "tests/kernel/sass.h"
#include "tests/ops/cases/cases.h"
#include "tests/support/catch.h"
#include "tests/support/graphs.h"

namespace mpk::test {

TEST_CASE("lossless linears and experts use no local memory", "[.spills]") {
  for (const int cc : {90, 120}) {
    for (const GraphCase& graph : {lossless_cases()[0], lossless_cases()[4], lossless_cases()[6],
                                   lossless_cases()[7], wide_lossless_cases()[0]}) {
      check_is_clean(cc, graph);
    }
  }
}

}  // namespace mpk::test
