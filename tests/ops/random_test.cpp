// Forks and joins of linears, norms and element-wise ops.

#include "runtime/plan/ladder.h"
#include "tests/ops/cases/cases.h"
#include "tests/support/catch.h"
#include "tests/support/device.h"

namespace mpk::test {

TEST_CASE("random graphs match the reference", "[random]") {
  // On a GPU, each graph needs a kernel for each rung.
  std::vector<GraphCase> graphs(on_device().device == Device::gpu ? 56 : 224);
  for (int seed = 0; GraphCase& graph : graphs) {
    graph = random_case(seed);
    graph.host_cc = ladder()[seed++ / 3 % ladder().size()].cc;
  }
  check_graphs(graphs);
}

TEST_CASE("random graphs with state and ragged rows match the reference", "[random]") {
  std::vector<GraphCase> graphs(on_device().device == Device::gpu ? 14 : 56);
  for (int seed = 0; GraphCase& graph : graphs) {
    graph = random_stateful_case(seed);
    graph.host_cc = ladder()[seed++ / 3 % ladder().size()].cc;
  }
  check_graphs(graphs);
}

}  // namespace mpk::test
