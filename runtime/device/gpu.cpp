#include "runtime/device/gpu.h"

#include "runtime/device/cuda.h"

namespace mpk {

std::optional<Gpu> find_gpu() {
  int driver = 0;
  check_cuda(cudaDriverGetVersion(&driver), "read the driver's version");
  if (driver == 0) return std::nullopt;
  int ordinal = 0;
  const cudaError_t status = cudaGetDevice(&ordinal);
  if (status == cudaErrorNoDevice || status == cudaErrorStubLibrary) return std::nullopt;
  check_cuda(status, "use the GPU");
  cudaDeviceProp gpu{};
  check_cuda(cudaGetDeviceProperties(&gpu, ordinal), "read the GPU's properties");
  return Gpu{ordinal,
             gpu.name,
             gpu.major * 10 + gpu.minor,
             gpu.multiProcessorCount,
             static_cast<int>(gpu.sharedMemPerBlockOptin),
             gpu.l2CacheSize,
             gpu.integrated != 0};
}

Gpu require_gpu() {
  std::optional<Gpu> gpu = find_gpu();
  if (!gpu) fail("this needs a GPU, but no NVIDIA driver or device was found");
  return *gpu;
}

Device resolve(Device device) {
  if (device != Device::automatic) return device;
  return find_gpu() ? Device::gpu : Device::cpu;
}

}  // namespace mpk
