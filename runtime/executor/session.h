#pragma once

#include "runtime/executor/store.h"

namespace mpk {

struct SessionOptions {
  Device device = Device::automatic;
  std::optional<u64> order_seed;  ///< See make_host_backend.
  float mma_tolerance = 1e-3F;    ///< See make_gpu_backend.
};

/// A plan with its memory and bindings: Executor's inside, plus what test mode and generation need.
class Session {
 public:
  /// Without an allocated store to share, it makes its own.
  Session(Plan plan, const SessionOptions& options, std::shared_ptr<Store> store = nullptr);

  [[nodiscard]] const PlanData& plan() const { return PlanData::of(held_->plan); }
  [[nodiscard]] Device device() const { return device_; }
  [[nodiscard]] Backend& backend() { return *held_->backend; }
  [[nodiscard]] Store& store() { return *held_->store; }

  /// Packs a weight or state, or notes where an input or an output lies.
  void bind(Buffer::Kind kind, const TensorInfo& tensor, const void* data, Stream stream = nullptr);
  /// The kernel's number for an input or an output.
  [[nodiscard]] size_t binding_of(Buffer::Kind kind, size_t tensor) const;

  /// Only a plan with a loop flag can run more than one step.
  void run(Stream stream, const LiveItems& live, Loop loop = {});
  /// With all items of the axes besides the batch.
  void run(Stream stream, int live_rows);
  [[nodiscard]] bool faulted() const { return held_->backend->faulted(); }
  [[nodiscard]] bool is_running(Stream stream) const { return held_->backend->is_running(stream); }
  void synchronize(Stream stream);
  /// Of the latest run of the table, if the plan traces.
  [[nodiscard]] std::vector<TaskTimes> times() const { return held_->backend->times(); }

  /// Runs `table` from now on. It has the plan's buffers, and outlives its use.
  void load(const Table& table) { held_->backend->load(table, buffers_); }
  /// Fills the activations with NaN.
  void poison() { held_->workspace.fill(0xff); }
  /// Where a buffer lies on the device.
  [[nodiscard]] Operand locate(int buffer) const;
  /// Where a state lies, if it has the layout that it was declared with, unlike a cache. Else null.
  [[nodiscard]] char* locate_state(std::string_view name) const;

 private:
  void allocate();
  void check_no_overlap() const;
  template <class Action>
  void recovering(const Action& action);

  /// All that a launch uses. A CUDA graph that has captured one shares it.
  struct Resources {
    Plan plan;
    std::unique_ptr<Backend> backend;
    std::shared_ptr<Store> store;
    Memory constants, counters, workspace, mailboxes;
  };

  std::shared_ptr<Resources> held_;
  Device device_;
  Role inputs_, outputs_;
  std::vector<Operand> buffers_;
  std::vector<u64> bindings_;
  bool checked_ = false;  ///< Whether the current bindings have passed the checks of a run.
};

}  // namespace mpk
