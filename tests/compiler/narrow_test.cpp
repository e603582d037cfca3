// Narrow floats on the host executor.
#include "tests/support/catch.h"
#include "tests/support/narrow_checks.h"

namespace mpk::test {

TEST_CASE("narrow linears match the reference") {
  for (const GraphCase& graph : narrow_cases()) {
    CAPTURE(graph.json);
    check_passes(compile_text(graph.json, host_options(graph.workers)), {.device = Device::cpu},
                 graph.live_rows);
  }
}

TEST_CASE("every value converts to the nearest code, and every code back") {
  check_every_conversion(host_options(7), Device::cpu);
}

}  // namespace mpk::test
