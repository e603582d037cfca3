#include "tools/cli/bench_graph.h"

#include <algorithm>
#include <cmath>
#include <deque>

#include "runtime/device/cuda.h"
#include "runtime/device/gpu.h"
#include "tools/cli/rounds.h"

namespace mpk::cli {
namespace {

constexpr int kRepeats = 10;  // In a round on the GPU.
constexpr double kMostCopies = 16;

template <class Handle, auto Destroy, class Create>
Owned<Handle, Destroy> create(Create make) {
  Handle handle = nullptr;
  check_cuda(make(&handle), "set up the benchmark");
  return Owned<Handle, Destroy>(handle);
}

double gpu_microseconds(Stream stream, const std::function<void()>& queue) {
  const auto make_event = [](cudaEvent_t* event) { return cudaEventCreate(event); };
  const auto start = create<cudaEvent_t, cudaEventDestroy>(make_event);
  const auto stop = create<cudaEvent_t, cudaEventDestroy>(make_event);
  return median_of([&] {
    check_cuda(cudaEventRecord(start.get(), stream), "start the clock");
    for (int i = 0; i < kRepeats; ++i) queue();
    check_cuda(cudaEventRecord(stop.get(), stream), "stop the clock");
    check_cuda(cudaEventSynchronize(stop.get()), "finish the runs");
    float milliseconds = 0;
    check_cuda(cudaEventElapsedTime(&milliseconds, start.get(), stop.get()), "read the clock");
    return milliseconds * 1000.0 / kRepeats;
  });
}

Timing time_on_gpu(const std::vector<Harness*>& copies, int rows) {
  const auto owner = create<cudaStream_t, cudaStreamDestroy>(cudaStreamCreate);
  Stream stream = owner.get();
  const auto run_all = [&] {
    for (Harness* copy : copies) copy->session().run(stream, rows);
  };
  check_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), "capture a graph");
  run_all();
  const auto graph = create<cudaGraph_t, cudaGraphDestroy>(
      [&](cudaGraph_t* made) { return cudaStreamEndCapture(stream, made); });
  const auto replay = create<cudaGraphExec_t, cudaGraphExecDestroy>(
      [&](cudaGraphExec_t* made) { return cudaGraphInstantiate(made, graph.get(), 0); });
  const double captured = gpu_microseconds(
      stream, [&] { check_cuda(cudaGraphLaunch(replay.get(), stream), "replay the graph"); });
  const double uncaptured = gpu_microseconds(stream, run_all);
  for (Harness* copy : copies) copy->session().synchronize(stream);
  const auto count = static_cast<double>(copies.size());
  return {captured / count, uncaptured / count};
}

Timing time_on_host(Harness& harness, int rows) {
  return {
      median_of([&] { return wall_microseconds([&] { harness.session().run(nullptr, rows); }); })};
}

}  // namespace

Timing benchmark(const Plan& plan, Harness& harness, const DataSource& data) {
  const std::vector<HostTensor> expected = harness.outputs();
  const Device device = harness.session().device();
  std::deque<Harness> others;
  std::vector<Harness*> copies{&harness};
  if (device == Device::gpu) {
    // Runs take turns with copies of the weights, so that L2 holds none of them.
    const double wanted = kMostCopies * require_gpu().l2_bytes / PlanData::of(plan).bytes();
    while (static_cast<double>(copies.size()) < std::min(wanted, kMostCopies)) {
      copies.push_back(&others.emplace_back(plan, SessionOptions{.device = device}));
      copies.back()->load(data);
    }
  }
  const Timing timing = device == Device::gpu ? time_on_gpu(copies, plan.batch())
                                              : time_on_host(harness, plan.batch());
  // A cache gets the same entries again, but other state makes a run depend on the one before.
  for (const TensorInfo& state : PlanData::of(plan).states) {
    if (harness.session().locate_state(state.name) != nullptr) return timing;
  }
  for (const Harness* copy : copies) {
    if (copy->outputs() != expected)
      fail<RunError>("a timed run gave other outputs than the first");
  }
  return timing;
}

}  // namespace mpk::cli
