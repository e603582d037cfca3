#include "tests/support/catch.h"
#include "tests/support/device.h"

namespace mpk::test {

SessionOptions on_device() { return {.device = Device::cpu}; }

std::vector<int> rungs() { return {90}; }

int each_rung() { return rungs().front(); }

CompileOptions device_options(int cc) { return device_options(cc, 7); }

CompileOptions device_options(int cc, int workers) {
  return {.cc = cc, .sms = workers, .kernel = KernelFor::nothing};
}

void check_graphs(const std::vector<GraphCase>& graphs, PlanCheck check) {
  for (u64 seed = 0; const GraphCase& graph : graphs) {
    CAPTURE(seed, graph.host_cc, graph.workers, graph.json);
    check(compile_text(graph.json, device_options(graph.host_cc, graph.workers)),
          {.device = Device::cpu, .order_seed = seed++}, graph.live_rows);
  }
}

}  // namespace mpk::test
