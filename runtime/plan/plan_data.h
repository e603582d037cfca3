#pragma once

#include <map>
#include <memory>

#include "mpk/plan.h"
#include "runtime/plan/table.h"
#include "tasks/pipeline/config.h"

namespace mpk {

/// The caller's buffers travel as kernel parameters, which hold 32,764 bytes.
constexpr size_t kMaxBindings = 4000;

struct PlanData {
  std::string name;
  std::string source;                ///< The graph's JSON text,
  std::map<std::string, i64> dims;   ///< and the dims it was compiled with.
  std::vector<TensorInfo> inputs, weights, outputs;
  int batch = 1;

  int cc = 0;         ///< The rung that the table was made for.
  int kernel_cc = 0;  ///< The GPU that the cubin was built for; 0 without a cubin.
  Config config{};
  Table table;
  double estimate_us = 0;  ///< The cost model's time for one run.
  std::string cubin;

  /// The bytes that one run must move.
  [[nodiscard]] double bytes() const {
    return table.bytes_of(Buffer::weight) + table.bytes_of(Buffer::input) +
           table.bytes_of(Buffer::output);
  }

  static Plan wrap(PlanData data) { return Plan(std::make_shared<PlanData>(std::move(data))); }
  static const PlanData& of(const Plan& plan) { return *plan.data_; }
};

}  // namespace mpk
