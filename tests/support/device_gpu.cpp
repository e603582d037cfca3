// Without a GPU, the whole suite is skipped.
#include <future>
#include <semaphore>
#include <thread>

#include "runtime/device/gpu.h"
#include "runtime/plan/ladder.h"
#include "tests/support/catch.h"
#include "tests/support/device.h"

namespace mpk::test {
namespace {

[[maybe_unused]] const auto kSkip =
    skip_reason = [] { return std::string(find_gpu() ? "" : "no GPU"); };

}  // namespace

SessionOptions on_device() { return {.device = Device::gpu}; }

std::vector<int> rungs() {
  const Rung& own = find_rung(require_gpu().cc);
  std::vector<int> found{own.cc};
  for (const int cc : {120, 80}) {
    const std::string refusal = error_of([&] { check_can_rehearse(find_rung(cc), own); });
    if (cc != own.cc && refusal.find("cannot") == std::string::npos) found.push_back(cc);
  }
  return found;
}

int each_rung() { return GENERATE(from_range(rungs())); }

CompileOptions device_options(int cc) { return device_options(cc, kMaxWorkers); }

CompileOptions device_options(int cc, int workers) {
  return {.cc = cc, .sms = std::min(workers, require_gpu().sms), .kernel = KernelFor::present_gpu};
}

/// Building the kernels takes nearly all the time, so all cores share that.
void check_graphs(const std::vector<GraphCase>& graphs, PlanCheck check) {
  const std::vector<int> ccs = rungs();
  std::vector<std::future<Plan>> plans;
  std::counting_semaphore cores(std::thread::hardware_concurrency());
  for (const GraphCase& graph : graphs) {
    for (const int cc : ccs) {
      cores.acquire();
      plans.push_back(std::async(std::launch::async, [&, cc] {
        const std::shared_ptr<void> release(nullptr, [&](void*) { cores.release(); });
        return compile_text(graph.json, device_options(cc, graph.workers));
      }));
    }
  }
  for (const std::future<Plan>& plan : plans) plan.wait();
  for (size_t i = 0; i < plans.size(); ++i) {
    const GraphCase& graph = graphs[i / ccs.size()];
    CAPTURE(ccs[i % ccs.size()], graph.workers, graph.json);
    check(plans[i].get(), on_device(), graph.live_rows);
  }
}

}  // namespace mpk::test
