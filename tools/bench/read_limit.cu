// Measures the fastest rate at which this GPU reads its memory, and prints it as JSON.
//
// Every SM streams its share of a buffer through a shared-memory ring by bulk copies and does
// nothing with the data, so no kernel that reads as many bytes should expect to finish sooner.
#include <cuda_runtime.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>

#include "tasks/ptx/copy.cuh"

namespace {

using mpk::u64;
namespace ptx = mpk::ptx;

constexpr u64 kStreamBytes = 11'000'000'000;  // Long enough to hide the launch and the L2 cache.
constexpr int kPageBytes = 16 * 1024;
constexpr int kMaxPages = 12;
constexpr long long kDeadlineCycles = 10'000'000'000;

/// Compressible or constant data would flatter the memory system.
__global__ void fill_random(u64* words, u64 count) {
  const u64 stride = u64{gridDim.x} * blockDim.x;
  for (u64 i = u64{blockIdx.x} * blockDim.x + threadIdx.x; i < count; i += stride) {
    u64 hash = (i + 1) * 0x9e3779b97f4a7c15;
    hash = (hash ^ hash >> 30) * 0xbf58476d1ce4e5b9;
    words[i] = hash ^ hash >> 27;
  }
}

/// One thread per SM reads `pages` pages, refilling each of `in_flight` slots as it lands.
__global__ void stream(const char* data, int pages, int in_flight) {
  extern __shared__ __align__(128) char ring[];
  __shared__ u64 landed[kMaxPages];
  for (int slot = 0; slot < in_flight; ++slot) ptx::init_barrier(landed[slot], 1);
  ptx::fence_async_shared();

  const char* share = data + u64{blockIdx.x} * pages * kPageBytes;
  const u64 policy = ptx::evict_first_policy();
  const long long start = clock64();
  // The last `in_flight` turns only wait: a block must not exit under its copies.
  for (int page = 0; page < pages + in_flight; ++page) {
    const int slot = page % in_flight;
    const int lap = page / in_flight;
    while (lap > 0 && !ptx::poll<true>(landed[slot], (lap - 1) & 1)) {
      if (clock64() - start > kDeadlineCycles) __trap();
    }
    if (page >= pages) continue;
    ptx::arrive_expecting(landed[slot], kPageBytes);
    ptx::bulk_copy(ptx::shared_address(ring + slot * kPageBytes),
                   share + static_cast<u64>(page) * kPageBytes, kPageBytes, landed[slot], policy);
  }
}

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "read_limit: cannot %s: %s\n", action, cudaGetErrorString(status));
  std::exit(1);
}

template <class Launch>
double median_seconds(Launch launch) {
  // Queued back to back behind a warm-up, so that no interval includes the host's launch latency.
  constexpr int kRuns = 9;
  std::array<cudaEvent_t, kRuns + 1> events{};
  for (cudaEvent_t& event : events) {
    check(cudaEventCreate(&event), "create an event");
    launch();
    check(cudaGetLastError(), "launch the stream");
    check(cudaEventRecord(event), "record an event");
  }
  check(cudaDeviceSynchronize(), "run the stream");
  std::array<float, kRuns> milliseconds{};
  for (int i = 0; i < kRuns; ++i) {
    check(cudaEventElapsedTime(&milliseconds[i], events[i], events[i + 1]), "read a time");
  }
  for (cudaEvent_t event : events) check(cudaEventDestroy(event), "destroy an event");
  std::sort(milliseconds.begin(), milliseconds.end());
  return milliseconds[kRuns / 2] / 1e3;
}

}  // namespace

int main() {
  cudaDeviceProp gpu{};
  check(cudaGetDeviceProperties(&gpu, 0), "find a GPU");
  const int sms = gpu.multiProcessorCount;
  const int pages =
      static_cast<int>(std::min<u64>(kStreamBytes, gpu.totalGlobalMem / 2) / sms / kPageBytes);
  const u64 bytes = static_cast<u64>(pages) * sms * kPageBytes;
  char* data = nullptr;
  check(cudaMalloc(&data, bytes), "allocate the buffer");
  fill_random<<<16 * sms, 256>>>(reinterpret_cast<u64*>(data), bytes / sizeof(u64));

  // Asking for all the shared memory, whatever is in flight, keeps two blocks off one SM.
  const int ring_bytes = static_cast<int>(gpu.sharedMemPerBlockOptin) - 1024;
  check(cudaFuncSetAttribute(stream, cudaFuncAttributeMaxDynamicSharedMemorySize, ring_bytes),
        "reserve shared memory");

  double best_rate = 0;
  int best_in_flight = 0;
  for (const int in_flight : {2, 3, 4, 6, 8, kMaxPages}) {
    if (in_flight * kPageBytes > ring_bytes) break;
    const double rate =
        bytes / median_seconds([&] { stream<<<sms, 1, ring_bytes>>>(data, pages, in_flight); });
    if (rate <= best_rate) continue;
    best_rate = rate;
    best_in_flight = in_flight;
  }
  std::printf(R"({"gpu": "%s", "cc": %d, "gb_per_s": %.1f, "bytes_in_flight": %d})"
              "\n",
              gpu.name, 10 * gpu.major + gpu.minor, best_rate / 1e9, best_in_flight * kPageBytes);
}
