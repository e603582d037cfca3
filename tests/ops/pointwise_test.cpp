// mul, scale, gelu_mul and layernorm.

#include "tests/ops/cases/cases.h"
#include "tests/support/catch.h"
#include "tests/support/device.h"

namespace mpk::test {

TEST_CASE("the plain ops match the reference", "[plain]") { check_graphs(plain_op_cases()); }

}  // namespace mpk::test
