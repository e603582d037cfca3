#pragma once

#include <memory>

#include "mpk/plan.h"

struct CUstream_st;

namespace mpk {

/// The same type as cudaStream_t. The host executor ignores it.
using Stream = CUstream_st*;

enum class Device {
  automatic,  ///< The GPU if there is one, else the host.
  gpu,        ///< The calling thread's current CUDA device.
  cpu,        ///< The host executor.
};

class Session;

/// Runs a plan. It owns the packed weights and the activations between layers, so its runs must
/// not overlap: use one stream at a time, and one thread at a time.
class Executor {
 public:
  explicit Executor(const Plan& plan, Device device = Device::automatic);
  Executor(Executor&&) noexcept;
  Executor& operator=(Executor&&) noexcept;
  ~Executor();

  /// Device::gpu or Device::cpu.
  [[nodiscard]] Device device() const;

  /// Copies and packs a weight from host or device memory, after the work queued on `stream`.
  /// `data` may be freed on return.
  void bind_weight(const TensorInfo& tensor, const void* data, Stream stream = nullptr);
  /// The same for each weight and state that a safetensors file has. Float types are converted.
  void bind_file(const std::filesystem::path& path, Stream stream = nullptr);

  /// Uses the caller's buffer in later runs. It lies on `device()` and is aligned to 16 bytes.
  void bind_input(const TensorInfo& tensor, const void* data);
  void bind_output(const TensorInfo& tensor, void* data);

  /// Queues one kernel on `stream`; a CUDA graph can capture it. On the host it runs at once.
  void run(Stream stream = nullptr);
  /// The same for the first `live_rows` rows of the batch. The others are not read or written.
  void run(Stream stream, int live_rows);

  /// Waits for `stream`, and throws RunError if a run met a fault.
  void synchronize(Stream stream = nullptr);

 private:
  std::unique_ptr<Session> session_;
};

}  // namespace mpk
