#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "mpk/plan.h"
#include "runtime/plan/table.h"
#include "tasks/pipeline/config.h"

namespace mpk {

/// The caller's buffers travel as kernel parameters, which hold 32,764 bytes.
constexpr size_t kMaxBindings = 4000;

/// The cubin in the driver, once some executor has loaded it. A plan's executors share it, and so
/// find its code in the instruction caches when they take turns.
struct LoadedKernel {
  std::once_flag once;
  std::shared_ptr<void> library;
};

/// The CUDA source of one of a graph's own ops.
struct CustomCode {
  std::string name, signature, file, text;
};

/// One graph, compiled.
struct PlanData {
  std::string name;
  std::string source;               ///< The graph's JSON text,
  std::map<std::string, i64> dims;  ///< and the dims it was compiled with.
  std::vector<CustomCode> custom;   ///< So that its kernel can be built again.
  std::vector<TensorInfo> inputs, weights, states, outputs;
  std::vector<int> axes{1};  ///< The size of each. The first is the batch.

  int cc = 0;         ///< The rung that the table was made for.
  int kernel_cc = 0;  ///< The GPU that the cubin was built for; 0 without a cubin.
  Config config{};
  int stage_weight_bytes = 0;  ///< The rung's, or what tuning chose.
  Table table;
  double estimate_us = 0;  ///< The cost model's time for one run.
  std::string cubin;
  std::shared_ptr<LoadedKernel> loaded = std::make_shared<LoadedKernel>();

  [[nodiscard]] int batch() const { return axes.front(); }

  [[nodiscard]] const TensorInfo& source_of(const Packing& packing) const {
    return (table.buffers[packing.buffer].kind == Buffer::state ? states : weights)[packing.weight];
  }

  /// The bytes that one run must move, not counting state or the rows that it looks up.
  [[nodiscard]] double bytes() const {
    return table.streamed_bytes() + table.bytes_of(Buffer::input) + table.bytes_of(Buffer::output);
  }

  static Plan wrap(PlanData data) { return Plan(std::make_shared<PlanData>(std::move(data))); }
  static const PlanData& of(const Plan& plan) { return *plan.data_; }
};

}  // namespace mpk
