#include "tools/cli/report.h"

#include "compiler/trace/trace.h"
#include "runtime/device/gpu.h"
#include "runtime/io/fail.h"
#include "runtime/io/file.h"
#include "runtime/plan/ladder.h"

namespace mpk::cli {

std::string describe_target(const PlanData& plan) {
  return fmt::format("cc{}, {} tasks, {} SMs", plan.cc, to_string(plan.config.task_set),
                     plan.table.workers);
}

void Report::add(const std::string& text, const Json& fields) {
  object_.update(fields);
  if (json_) return;
  fmt::print("{}\n", text);
  std::fflush(stdout);
}

void Report::add_device(const PlanData& plan, Device device) {
  const bool on_gpu = device == Device::gpu;
  const bool rehearsed = on_gpu && plan.kernel_cc != plan.cc;
  const std::string where = on_gpu ? require_gpu().name : "the host executor (CPU)";
  add(fmt::format("{} on {}: {}{}", quote(plan.name), where, rehearsed ? "rehearsing " : "",
                  describe_target(plan)),
      {{"name", plan.name},
       {"device", on_gpu ? "gpu" : "cpu"},
       {"gpu", on_gpu ? Json(where) : Json()},
       {"cc", plan.cc},
       {"sms", plan.table.workers},
       {"rehearsed", rehearsed}});
}

void Report::add_timing(double median_us, double bytes, std::string_view rest) {
  add(fmt::format("median {:.1f} us for {}: {:.0f} GB/s{}", median_us, byte_count(bytes),
                  bytes / median_us / 1000, rest),
      {{"median_us", median_us}, {"bytes", static_cast<i64>(bytes)}});
}

void Report::add_trace(const Session& session, const std::string& path) {
  const Table& table = session.plan().table;
  const std::vector<Span> spans = to_spans(table, session.times());
  write_file(path, {to_perfetto(table, spans)});
  add(summarise(table, spans) + "wrote the trace to " + path);
}

void Report::finish() const {
  if (json_) fmt::print("{}\n", to_text(object_));
}

}  // namespace mpk::cli
