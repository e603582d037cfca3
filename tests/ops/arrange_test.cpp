// concat, slice, pad, shift and delay.
#include "tests/ops/cases/cases.h"
#include "tests/support/catch.h"
#include "tests/support/device.h"

namespace mpk::test {

TEST_CASE("the ops that join and cut tensors match the reference", "[arrange]") {
  check_graphs(arrange_cases());
}

TEST_CASE("delay matches the reference", "[arrange]") { check_graphs(delay_cases()); }

}  // namespace mpk::test
