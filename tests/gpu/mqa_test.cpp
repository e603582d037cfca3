#include "tests/gpu/rungs.h"
#include "tests/support/catch.h"
#include "tests/support/mqa_checks.h"

namespace mpk::test {

TEST_CASE("mqa_logits matches the reference on every rung") {
  check_on_every_rung(mqa_cases());
  for (const GraphCase& graph : mqa_cases()) {
    for (const int cc : rungs()) {
      CAPTURE(cc, graph.json);
      check_mqa_edges(compile_text(graph.json, gpu_options(cc, graph.workers)), kGpu,
                      graph.live_rows);
    }
  }
}

TEST_CASE("mqa_logits names a bad index") {
  check_mqa_bad_indices(gpu_options(rungs().front()), Device::gpu);
}

}  // namespace mpk::test
