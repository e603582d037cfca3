#include "tests/gpu/rungs.h"
#include "tests/support/catch.h"
#include "tests/support/matmul_graphs.h"

namespace mpk::test {

TEST_CASE("batched_linear and prenorm_linear match the reference on every rung") {
  check_on_every_rung(matmul_cases());
}

}  // namespace mpk::test
