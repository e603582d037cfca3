#include "runtime/device/memory.h"

#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <fstream>

#include "runtime/device/cuda.h"
#include "runtime/device/gpu.h"

namespace mpk {

size_t available_bytes(std::istream& meminfo) {
  std::string word;
  while (meminfo >> word && word != "MemAvailable:") {
  }
  size_t kib = 0;
  if (!(meminfo >> kib)) fail<RunError>("cannot read MemAvailable from /proc/meminfo");
  return kib * 1024;
}

bool is_on_host(Device device, const void* data) {
  if (device == Device::cpu) return true;
  cudaPointerAttributes where{};
  check_cuda(cudaPointerGetAttributes(&where, data), "inspect a pointer");
  return where.type == cudaMemoryTypeUnregistered;
}

size_t free_bytes(Device device) {
  // On an integrated GPU, CUDA counts the page cache, which holds a model just downloaded, as used.
  if (device == Device::cpu || require_gpu().integrated) {
    std::ifstream meminfo("/proc/meminfo");
    return available_bytes(meminfo);
  }
  size_t free = 0;
  size_t total = 0;
  check_cuda(cudaMemGetInfo(&free, &total), "read the GPU's free memory");
  return free;
}

void check_room(Device device, double bytes, std::string_view what) {
  const size_t room = device == Device::gpu
                          ? free_bytes(device)
                          : static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  if (bytes <= static_cast<double>(room)) return;
  fail("{} needs {} of memory, but the {} {}", what, byte_count(bytes),
       device == Device::gpu ? "GPU's free memory is" : "host has",
       byte_count(static_cast<double>(room)));
}

void queue_copy(Device device, void* to, const void* from, size_t bytes, Stream stream) {
  if (bytes == 0) return;
  if (device == Device::cpu) {
    std::memcpy(to, from, bytes);
  } else {
    check_cuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "copy memory");
  }
}

void copy_bytes(Device device, void* to, const void* from, size_t bytes, Stream stream) {
  queue_copy(device, to, from, bytes, stream);
  if (device == Device::gpu && bytes > 0) check_cuda(cudaStreamSynchronize(stream), "copy memory");
}

Memory::Memory(Device device, size_t bytes) : device_(device), size_(std::max<size_t>(bytes, 1)) {
  void* data = nullptr;
  if (device == Device::cpu) {
    data = std::calloc(size_, 1);
    data_ = {static_cast<char*>(data), std::free};
  } else if (const cudaError_t status = cudaMalloc(&data, size_);
             status != cudaErrorMemoryAllocation) {
    check_cuda(status, "allocate GPU memory");
    data_ = {static_cast<char*>(data), [](void* memory) { cudaFree(memory); }};
    fill(0);
  }
  if (!data_) {
    fail("the {} has no room for {} more", device == Device::gpu ? "GPU" : "host",
         byte_count(static_cast<double>(bytes)));
  }
}

Memory Memory::shared_with(Device device, size_t bytes) {
  Memory memory(Device::cpu, bytes);
  if (device == Device::cpu) return memory;
  void* data = nullptr;
  check_cuda(cudaMallocHost(&data, memory.size_), "allocate host memory");
  memory.data_ = {static_cast<char*>(data), [](void* pinned) { cudaFreeHost(pinned); }};
  memory.fill(0);
  return memory;
}

void Memory::fill(unsigned char byte) {
  if (device_ == Device::cpu) {
    std::memset(data(), byte, size_);
    return;
  }
  check_cuda(cudaMemsetAsync(data(), byte, size_, cudaStreamPerThread), "fill GPU memory");
  check_cuda(cudaStreamSynchronize(cudaStreamPerThread), "fill GPU memory");
}

}  // namespace mpk
