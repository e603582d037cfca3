#include "compiler/trace/trace.h"

#include <algorithm>

#include "compiler/kernel/builder.h"
#include "runtime/io/json.h"
#include "runtime/plan/model.h"

namespace mpk {

Plan with_tracing(const Plan& plan) {
  return change_tables(plan, [](const Plan& table) {
    PlanData data = PlanData::of(table);
    data.config.traces = true;
    attach_kernel(data);
    return PlanData::wrap(std::move(data));
  });
}

std::vector<Span> to_spans(const Table& table, std::span<const TaskTimes> times) {
  const auto since_first = [&](u32 time) {
    return static_cast<int>(time - times[0].start) / 1000.0;
  };
  double zero = 0;
  for (const TaskTimes& time : times) zero = std::min(zero, since_first(time.start));
  std::vector<Span> spans;
  for (size_t t = 0; t < times.size(); ++t) {
    const TaskTimes& time = times[t];
    Span& span =
        spans.emplace_back(Span{since_first(time.start) - zero, since_first(time.end) - zero});
    const double event =
        table.tasks[t].wait == kNoEvent ? 0 : since_first(time.fired) - since_first(time.start);
    double left = span.end - span.start;
    const auto take = [&](Span::Part part, double wanted) {
      left -= span.parts[part] = std::max(0.0, std::min(wanted, left));
    };
    take(Span::kEvent, std::min(event, time.input_wait / 1000.0));
    take(Span::kInputs, time.input_wait / 1000.0 - span.parts[Span::kEvent]);
    take(Span::kWeights, time.weight_wait / 1000.0);
    take(Span::kMath, left);
  }
  return spans;
}

std::string to_perfetto(const Table& table, std::span<const Span> spans) {
  std::string events;
  const auto add = [&](const Json& event) {
    events += (events.empty() ? "" : ",\n") + to_text(event);
  };
  for (int worker = 0; worker < table.workers; ++worker) {
    add({{"ph", "M"},
         {"name", "thread_name"},
         {"pid", 1},
         {"tid", worker + 1},
         {"args", {{"name", "SM " + std::to_string(worker)}}}});
  }
  for (size_t t = 0; t < spans.size(); ++t) {
    const Task& task = table.tasks[t];
    // Whole nanoseconds, so that rounding cannot push a part past the end of its task.
    const auto slice = [&](std::string_view name, const char* category, double start, double end) {
      const double first = std::round(start * 1000);
      const double length = std::round(end * 1000) - first;
      add({{"ph", "X"},
           {"name", name},
           {"cat", category},
           {"pid", 1},
           {"tid", task.worker + 1},
           {"ts", first / 1000},
           {"dur", length / 1000}});
    };
    double at = spans[t].start;
    slice(table.operations[task.operation].label, "task", at, spans[t].end);
    for (int part = 0; part < Span::kParts; ++part) {
      if (spans[t].parts[part] == 0) continue;
      slice(Span::kNames[part], "part", at, at + spans[t].parts[part]);
      at += spans[t].parts[part];
    }
  }
  return "{\"displayTimeUnit\": \"ns\", \"traceEvents\": [\n" + events + "]}\n";
}

}  // namespace mpk
