#include "tests/gpu/rungs.h"
#include "tests/support/catch.h"
#include "tests/support/grouped_checks.h"

namespace mpk::test {

TEST_CASE("grouped linears match the reference", "[grouped]") {
  check_on_every_rung(grouped_cases(), check_awkward_groups);
}

TEST_CASE("experts match the reference", "[grouped]") {
  check_on_every_rung(expert_cases(), check_awkward_groups);
}

TEST_CASE("a label, count or length out of range is a named error", "[grouped]") {
  for (const int cc : rungs()) check_bad_groups_are_named(gpu_options(cc), Device::gpu);
}

}  // namespace mpk::test
