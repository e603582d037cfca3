// What a traced run shows.
#pragma once

#include "runtime/kernel/launch.h"
#include "runtime/plan/plan_data.h"

namespace mpk {

/// The same table, with a kernel that records a timeline. So do a model's other plans that
/// choose tokens.
Plan with_tracing(const Plan& plan);

/// One task's time, in microseconds. The waits of its stages are added up.
struct Span {
  enum Part { kEvent, kInputs, kWeights, kMath, kParts };
  static constexpr std::array<std::string_view, kParts> kNames{"event", "inputs", "weights",
                                                               "math"};

  double start = 0, end = 0;
  std::array<double, kParts> parts{};
};

/// For each task, from the start of the first.
std::vector<Span> to_spans(const Table& table, std::span<const TaskTimes> times);

/// Trace Event JSON, which Perfetto opens.
std::string to_perfetto(const Table& table, std::span<const Span> spans);

/// Where the time went, by op: on an average SM, and along the critical path.
std::string summarise(const Table& table, std::span<const Span> spans);

}  // namespace mpk
