// Runs a saved plan, with libmpk_runtime alone:
//
//   mpk-compile scale.json -o scale.plan
//   run_plan scale.plan
#include <cuda_runtime_api.h>
#include <mpk/executor.h>

#include <array>
#include <cstdint>
#include <iostream>

namespace {

struct alignas(16) Buffers {
  std::array<float, 4> x{1, 2, 3, 4};
  std::array<float, 4> y{};
};

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

void run_plan(const char* path) {
  const mpk::Plan plan = mpk::Plan::load(path);
  mpk::Executor executor(plan);
  const bool on_gpu = executor.device() == mpk::Device::gpu;

  constexpr std::uint16_t kTwo = 0x4000;  // In bf16.
  std::array<std::array<std::uint16_t, 4>, 4> w{};
  for (int i = 0; i < 4; ++i) w[i][i] = kTwo;
  executor.bind_weight({"w", mpk::DType::bf16, {4, 4}}, w.data());

  Buffers host;
  Buffers* buffers = &host;
  if (on_gpu) {
    check(cudaMalloc(reinterpret_cast<void**>(&buffers), sizeof host));
    check(cudaMemcpy(buffers, &host, sizeof host, cudaMemcpyHostToDevice));
  }
  executor.bind_input({"x", mpk::DType::f32, {1, 4}}, &buffers->x);
  executor.bind_output({"y", mpk::DType::f32, {1, 4}}, &buffers->y);
  executor.run();
  executor.synchronize();
  if (on_gpu) {
    check(cudaMemcpy(&host, buffers, sizeof host, cudaMemcpyDeviceToHost));
    check(cudaFree(buffers));
  }

  std::cout << "ran on the " << (on_gpu ? "GPU" : "host executor") << "\ny =";
  for (const float value : host.y) std::cout << ' ' << value;
  std::cout << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("usage: run_plan PLAN");
  run_plan(argv[1]);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
