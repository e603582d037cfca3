// Runs a graph's plan on Python's arrays.
#pragma once

#include <nanobind/nanobind.h>

#include <mutex>

#include "runtime/executor/session.h"

namespace mpk::python {

namespace nb = nanobind;

/// In each call, `exporter` turns an array into something that speaks DLPack. For a type that its
/// library cannot export, it gives the bits and their DType, with a byte for each narrow value.
/// The calls hold the GIL, and release it while they work.
class Runner {
 public:
  Runner(const Plan& plan, Device device);

  [[nodiscard]] const PlanData& plan() const { return session_.plan(); }
  /// The GPU's ordinal, or -1 on the host executor.
  [[nodiscard]] int gpu() const { return gpu_; }

  /// Copies a weight or a state.
  void bind(const std::string& name, nb::handle array, nb::handle exporter, u64 stream);

  /// Copies those that a safetensors file has, and returns their names.
  std::vector<std::string> bind_file(const std::filesystem::path& path, u64 stream);

  /// `arrays` has the inputs and then the outputs. `staged` ones lie on the host and are copied, so
  /// that the run is complete on return.
  void run(const nb::list& arrays, nb::handle exporter, bool staged, u64 stream, int rows);

  void synchronize(u64 stream);

 private:
  struct Slot {
    Buffer::Kind kind;
    const TensorInfo* tensor;
    const void* bound = nullptr;
    Memory staging;
  };

  void point(Slot& slot, const void* data);

  Session session_;
  int gpu_;
  std::vector<Slot> slots_;
  std::map<std::string, Slot> packed_;  ///< Weights and state, by name.
  std::mutex mutex_;
};

/// Each entry is a tensor, and then a host array with its exporter, or a file's path with None.
void save_tensors(const std::filesystem::path& path, const nb::list& entries);

}  // namespace mpk::python
