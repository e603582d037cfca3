#pragma once

#include "runtime/device/memory.h"
#include "runtime/executor/backend.h"
#include "runtime/executor/role.h"
#include "runtime/plan/packing.h"

namespace mpk {

/// The packed weights and the state of one plan, or of several plans of one graph. Packing does not
/// depend on the batch, so those hold each tensor once. They share a state that has the same name
/// and shape.
class Store {
 public:
  /// Lays the buffers out, but allocates nothing. The plans outlive the store.
  explicit Store(std::span<const PlanData* const> plans);

  /// Of Buffer::weight or Buffer::state.
  [[nodiscard]] double bytes_of(Buffer::Kind kind) const { return part(kind).bytes; }
  [[nodiscard]] const Role& weights() const { return weights_.role; }

  void allocate(Device device);
  [[nodiscard]] u64 address(const PlanData& plan, int buffer) const;

  /// Packs a weight, or replaces the zeros that state starts with.
  void bind(Buffer::Kind kind, const TensorInfo& tensor, const void* data, Backend& backend,
            Stream stream);
  /// Packs rows of a narrow matrix that hold no NaN, and may be in the device's memory. They come
  /// in order, and the weight is bound with the last.
  void bind_finite_rows(const TensorInfo& tensor, const RowRange& rows, Backend& backend,
                        Stream stream);

 private:
  struct Target {
    Packing packing;
    u64 offset;
    std::vector<Memory> spills = {};  ///< What a lossless matrix points to.
  };

  struct Part {
    Role role;
    std::multimap<size_t, Target> targets;  ///< By tensor.
    double bytes = 0;
    Memory memory;
  };

  /// What makes two buffers the same: kind, rows, pitch, and packings of the store's own tensors.
  using Contents = std::tuple<Buffer::Kind, i64, i64, std::vector<Packing>>;

  [[nodiscard]] Part& part(Buffer::Kind kind) { return kind == Buffer::state ? state_ : weights_; }
  [[nodiscard]] const Part& part(Buffer::Kind kind) const {
    return kind == Buffer::state ? state_ : weights_;
  }
  void add(const PlanData& plan, std::map<Contents, u64>& placed);
  /// For the layouts `plain` and `matrix`.
  void place_rows(Target& place, const TensorInfo& tensor, const RowRange& rows, char* target,
                  Backend& backend, Stream stream) const;
  /// For the layouts of `pack_vector`.
  void place_vector(const Packing& packing, const TensorInfo& tensor, const void* data,
                    char* target, Stream stream) const;

  Device device_ = Device::cpu;
  Part weights_{Role("weight")};
  Part state_{Role("state")};
  std::map<const PlanData*, std::vector<u64>> offsets_;  ///< By buffer.
};

}  // namespace mpk
