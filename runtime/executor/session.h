#pragma once

#include <unordered_map>

#include "runtime/device/memory.h"
#include "runtime/executor/backend.h"

namespace mpk {

struct SessionOptions {
  Device device = Device::automatic;
  std::optional<u64> order_seed;   ///< See make_host_backend.
  std::optional<int> deadline_ms;  ///< Of one wait. The default grows with the plan.
};

/// A plan with its memory and bindings: Executor's inside, plus what test mode needs.
class Session {
 public:
  Session(Plan plan, const SessionOptions& options);

  [[nodiscard]] const PlanData& plan() const { return PlanData::of(plan_); }
  [[nodiscard]] Device device() const { return device_; }

  void bind_weight(const TensorInfo& tensor, const void* data, Stream stream);
  void bind(Buffer::Kind kind, const TensorInfo& tensor, const void* data);
  void run(Stream stream, int live_rows);
  void synchronize(Stream stream) { backend_->synchronize(stream); }

  /// Runs `table` from now on. It has the plan's buffers, and outlives its use.
  void load(const Table& table) { backend_->load(table, buffers_); }
  /// Fills the activations with NaN.
  void poison() { workspace_.fill(0xff); }
  /// Where a buffer lies on the device.
  [[nodiscard]] Operand locate(int buffer) const;

 private:
  /// The plan's inputs, weights or outputs.
  struct Role {
    Role(std::string_view name, const std::vector<TensorInfo>& tensors);
    [[nodiscard]] size_t find(const TensorInfo& given, const void* data) const;
    void check_all_bound() const;

    std::string_view name;
    const std::vector<TensorInfo>& tensors;
    std::unordered_map<std::string_view, size_t> index;
    std::vector<bool> bound;
  };

  void allocate();
  [[nodiscard]] size_t binding_of(Buffer::Kind kind, size_t tensor) const;
  void pack(const Packing& packing, const TensorInfo& weight, const char* data, Stream stream);
  void check_no_overlap() const;

  Plan plan_;
  Device device_;
  Role inputs_, weights_, outputs_;
  std::unordered_multimap<size_t, const Packing*> packings_;  ///< By weight.
  std::unique_ptr<Backend> backend_;
  Memory packed_, workspace_;
  std::vector<Operand> buffers_;
  std::vector<u64> bindings_;
  bool checked_ = false;  ///< Whether the current bindings have passed the checks of a run.
};

}  // namespace mpk
