// What only the persistent kernel is tested for, as the GPU's own rung and as those that it can
// rehearse.
#include <future>

#include "runtime/device/cuda.h"
#include "runtime/device/gpu.h"
#include "tests/support/catch.h"
#include "tests/support/device.h"
#include "tests/support/model.h"

namespace mpk::test {
namespace {

constexpr const char* kCompile = MPK_BIN_DIR "/mpk-compile";
constexpr const char* kRun = MPK_BIN_DIR "/mpk-run";

}  // namespace

TEST_CASE("shipped graphs pass", "[shipped]") {
  for (const int cc : rungs()) {
    for (const char* name : {"diamond", "mlp", "mlp_gate_up", "mlp_silu", "mlp_stack"}) {
      CAPTURE(cc, name);
      CompileOptions options = device_options(cc);
      if (name == std::string_view("mlp_stack")) options.dims["layers"] = 3;
      check_passes(compile_file(shipped(name), options), on_device(), 8);
    }
  }
}

TEST_CASE("10,000 launches give the same bits", "[repeat]") {
  for (const int cc : rungs()) {
    for (const int batch : {8, 64}) {
      CAPTURE(cc, batch);
      CompileOptions options = device_options(cc);
      options.dims = {{"batch", batch}, {"hidden", 512}, {"inter", 4096}};
      Harness harness(small_stack(options), on_device());
      REQUIRE(run_test(harness, std::vector{random_data(0)}, batch).passed());
      const auto expected = harness.outputs();
      int differing = 0;
      for (int launch = 0; launch < 10'000; ++launch) {
        harness.run(batch);
        differing += harness.outputs() == expected ? 0 : 1;
      }
      CHECK(differing == 0);
    }
  }
}

TEST_CASE("100,000 decode steps repeat, also while another process has the GPU", "[soak]") {
  const Model model(Json{{"hidden_size", 512}, {"intermediate_size", 1536}});
  Generator generator(compile_model(model.folder(), device_options()), model.folder());
  // A changed bit in any step's cache reaches the last step's logits.
  const auto round = [&](int seed) {
    const int sequence = generator.open();
    generator.submit(sequence,
                     {.prompt = random_tokens(9, seed), .max_new = 499, .temperature = 1});
    const Reply text = finish_replies(generator).at(sequence);
    generator.submit(sequence, {.max_new = 1, .keep_logits = true});
    const Reply last = finish_replies(generator).at(sequence);
    generator.close(sequence);
    return std::pair(text, last);
  };
  // Two texts take turns, so that what one left in the cache is wrong for the other.
  const std::array expected{round(0), round(1)};
  REQUIRE(expected[0].first.tokens.size() == 499);
  int rounds = 0;
  int differing = 0;
  auto other = std::async(std::launch::async, [] {
    return run_program({kRun, shipped("mlp_stack"), "--dim", "layers=6", "--bench"});
  });
  for (; rounds < 200 || other.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
       ++rounds) {
    differing += round(rounds % 2) == expected[rounds % 2] ? 0 : 1;
  }
  CHECK(other.get().status == 0);
  CHECK(differing == 0);
}

TEST_CASE("a tuned plan and a traced one pass", "[tools]") {
  const TempDir dir;
  const Outcome tuned = run_program({kCompile, shipped("mlp"), "--tune", "-o", dir / "p"});
  check_has(tuned.output, "KiB in flight");
  const Outcome traced = run_program({kRun, dir / "p", "--test", "--trace", dir / "t"});
  check_has(traced.output, "PASSED");
  check_trace(contents(dir / "t"), Plan::load(dir / "p"));
}

TEST_CASE("a plan that the device cannot hold is refused before launch", "[faults]") {
  const Gpu gpu = require_gpu();
  const Plan plan = small_stack(device_options(gpu.cc));
  const auto refusal = [](const Plan& p) { return error_of([&] { Executor(p, Device::gpu); }); };
  check_has(refusal(small_stack({.sms = gpu.sms + 1})), "workers, but");
  check_has(refusal(altered(plan, [](PlanData& d) { d.config.ring_bytes += 2048; })),
            "shared memory");
  check_has(refusal(small_stack({.cc = gpu.cc == 86 ? 89 : 86, .sms = 7})), "for another GPU");
  check_has(refusal(small_stack()), "has no kernel");
  check_has(refusal(compile_file(shipped("mlp_stack"), {.dims = {{"inter", 1 << 21}}})),
            "GB of memory");
}

TEST_CASE("a caller's device memory, stream and CUDA graph work", "[api]") {
  const Plan plan = small_stack(device_options());
  const DataSource data = random_data(0);
  Harness harness(plan, on_device());
  REQUIRE(run_test(harness, std::vector{data}, plan.batch()).passed());

  cudaStream_t stream = nullptr;
  check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
  const Owned<cudaStream_t, cudaStreamDestroy> own_stream(stream);
  const auto upload = [&](ValueId id) {
    const HostTensor tensor = data(harness.graph().values[id]);
    Memory memory(Device::gpu, tensor.info.bytes());
    copy_bytes(Device::gpu, memory.data(), tensor.data.get(), memory.size());
    return memory;
  };
  Executor executor(plan);
  REQUIRE(executor.device() == Device::gpu);
  for (const ValueId id : harness.graph().weights) {
    executor.bind_weight(harness.graph().values[id], upload(id).data(), stream);
  }
  const Memory input = upload(harness.graph().inputs[0]);
  const Memory output(Device::gpu, plan.outputs()[0].bytes());
  std::string result(output.size(), '\0');
  check_has(error_of([&] { executor.bind_output(plan.outputs()[0], result.data()); }),
            "not in the memory of GPU");
  executor.bind_input(plan.inputs()[0], input.data());
  executor.bind_output(plan.outputs()[0], output.data());

  cudaGraph_t graph = nullptr;
  cudaGraphExec_t replay = nullptr;
  check_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), "capture");
  executor.run(stream);
  check_cuda(cudaStreamEndCapture(stream, &graph), "capture");
  const Owned<cudaGraph_t, cudaGraphDestroy> own_graph(graph);
  check_cuda(cudaGraphInstantiate(&replay, graph, 0), "instantiate");
  const Owned<cudaGraphExec_t, cudaGraphExecDestroy> own_replay(replay);
  for (int i = 0; i < 3; ++i) check_cuda(cudaGraphLaunch(replay, stream), "replay");
  executor.synchronize(stream);
  copy_bytes(Device::gpu, result.data(), output.data(), result.size());
  CHECK((result == harness.outputs()[0].bytes()));

  // The graph holds what it uses, so it outlives the executor.
  executor = Executor(plan);
  check_cuda(cudaMemsetAsync(output.data(), 0, output.size(), stream), "clear the output");
  check_cuda(cudaGraphLaunch(replay, stream), "replay");
  copy_bytes(Device::gpu, result.data(), output.data(), result.size(), stream);
  CHECK((result == harness.outputs()[0].bytes()));
}

}  // namespace mpk::test
