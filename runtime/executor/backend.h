// What differs between running a table on the GPU and on the host.
#pragma once

#include <optional>

#include "mpk/executor.h"
#include "runtime/device/memory.h"
#include "runtime/kernel/launch.h"
#include "runtime/plan/plan_data.h"
#include "tasks/formats/quantise_job.h"
#include "tasks/gemm/linear/lossless_job.h"
#include "tasks/gemm/linear/pack.h"

namespace mpk {

class Backend {
 public:
  virtual ~Backend() = default;

  /// Replaces the table to run. `buffers` locates each of its buffers.
  virtual void load(const Table& table, std::span<const Operand> buffers) = 0;

  /// Throws unless tasks can use this pointer.
  virtual void check_pointer(const void* pointer) const = 0;

  /// The job's source may be host memory. It is complete on return.
  virtual void pack(const linear::PackJob& job, Stream stream) = 0;
  /// The same, in both passes. Adds the memory that it spills into to `spills`.
  virtual void pack(const linear::lossless::PackJob& job, std::vector<Memory>& spills,
                    Stream stream) = 0;
  /// All of the job's memory is the device's. It is complete on return. On a GPU, the plan must be
  /// the first table of a model with narrow weights.
  virtual void quantise(const QuantiseJob& job, Stream stream) = 0;

  virtual void launch(std::span<const u64> bindings, const LiveItems& live_items, const Loop& loop,
                      Stream stream) = 0;
  [[nodiscard]] virtual bool is_running(Stream stream) const = 0;
  /// Whether a run has met a fault, which `synchronize` will throw. It does not wait.
  [[nodiscard]] virtual bool faulted() const = 0;
  virtual void synchronize(Stream stream) = 0;
  [[nodiscard]] virtual std::vector<TaskTimes> times() const = 0;
};

/// With a seed, one thread runs the tasks in a random order that the events allow.
std::unique_ptr<Backend> make_host_backend(std::optional<u64> order_seed);

/// Throws InputError unless the current GPU can run the plan's kernel. If a narrow MMA is further
/// than `mma_tolerance` from its emulation, the emulations run instead.
std::unique_ptr<Backend> make_gpu_backend(const PlanData& plan, int deadline_ms,
                                          float mma_tolerance);

Descriptor describe(const Table& table, int task, std::span<const Operand> buffers);

/// Such as `task 9 of ... on SM 3 waits for event 2, which stands at 127 of 128`.
std::string describe_wait(const Table& table, int task, int seen);

/// Such as `task 0 of ... on SM 0 read token id 7000, which is out of range`.
std::string describe_bad_index(const Table& table, int task, int index);

}  // namespace mpk
