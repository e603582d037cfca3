// mpk-run
#include "compiler/check/test_mode.h"
#include "runtime/device/gpu.h"
#include "runtime/io/fail.h"
#include "runtime/io/json.h"
#include "runtime/io/safetensors.h"
#include "runtime/plan/plan_file.h"
#include "tools/cli/bench.h"
#include "tools/cli/common.h"

namespace mpk::cli {
namespace {

struct Arguments {
  std::string path, tensors, save;
  std::string device = "auto";
  bool test = false, bench = false, json = false;
  CompileOptions options;
};

/// Prints lines for people as they come, or gathers one JSON object.
class Report {
 public:
  explicit Report(bool json) : json_(json) {}

  void add(const std::string& text, const Json& fields) {
    object_.update(fields);
    if (json_) return;
    fmt::print("{}\n", text);
    std::fflush(stdout);
  }

  void finish() const {
    if (json_) fmt::print("{}\n", to_text(object_));
  }

 private:
  bool json_;
  Json object_ = Json::object();
};

Plan get_plan(const Arguments& arguments, Device device) {
  CompileOptions options = arguments.options;
  if (is_plan_file(arguments.path)) {
    if (options.cc || options.sms || !options.dims.empty()) {
      fail("{} is a plan, so --cc, --sms and --dim were fixed when it was compiled",
           arguments.path);
    }
    return Plan::load(arguments.path);
  }
  options.kernel = device == Device::gpu ? KernelFor::present_gpu : KernelFor::nothing;
  return compile_file(arguments.path, options);
}

void report_device(Report& report, const PlanData& plan, Device device) {
  const bool on_gpu = device == Device::gpu;
  const bool rehearsed = on_gpu && plan.kernel_cc != plan.cc;
  const std::string where = on_gpu ? require_gpu().name : "the host executor (CPU)";
  report.add(fmt::format("{} on {}: {}{}", quote(plan.name), where, rehearsed ? "rehearsing " : "",
                         describe_target(plan)),
             {{"name", plan.name},
              {"device", on_gpu ? "gpu" : "cpu"},
              {"gpu", on_gpu ? Json(where) : Json()},
              {"cc", plan.cc},
              {"sms", plan.table.workers},
              {"rehearsed", rehearsed}});
}

void report_test(Report& report, const TestReport& test) {
  std::string text;
  Json fields{{"passed", test.passed()}};
  for (const Comparison& output : test.outputs) {
    text += fmt::format("  {}: max abs diff {:.3e}, relative L2 {:.3e}, worst element {:.3e}{}{}\n",
                        quote(output.name), output.max_abs, output.relative_l2(),
                        output.worst_element, output.stray_write ? ", wrote out of bounds" : "",
                        output.passed() ? "" : "  <- fails");
    fields["outputs"].push_back({{"name", output.name},
                                 {"max_abs_diff", output.max_abs},
                                 {"relative_l2", output.relative_l2()},
                                 {"worst_element", output.worst_element},
                                 {"passed", output.passed()}});
  }
  if (!test.passed()) {
    text +=
        fmt::format("  the bounds are {} (L2) and {} (element)\n  first tensor to diverge: {}\n",
                    kRelativeL2Bound, kElementBound, test.first_divergence);
    fields["first_divergence"] = test.first_divergence;
  }
  report.add(text + (test.passed() ? "PASSED" : "FAILED"), fields);
}

void report_timing(Report& report, const Timing& timing, double bytes) {
  std::string text = fmt::format("median {:.1f} us for {}: {:.0f} GB/s", timing.median_us,
                                 byte_count(bytes), bytes / timing.median_us / 1000);
  Json fields{{"median_us", timing.median_us}, {"bytes", static_cast<i64>(bytes)}};
  if (timing.uncaptured_us) {
    text += fmt::format(" in a CUDA graph; {:.1f} us launched one by one", *timing.uncaptured_us);
    fields["uncaptured_us"] = *timing.uncaptured_us;
  }
  report.add(text, fields);
}

int run(const Arguments& arguments) {
  for (const std::string& input : {arguments.path, arguments.tensors}) {
    check_not_overwritten(input, arguments.save);
  }
  const Device device = resolve(arguments.device == "auto"  ? Device::automatic
                                : arguments.device == "gpu" ? Device::gpu
                                                            : Device::cpu);
  const Plan plan = get_plan(arguments, device);
  Harness harness(plan, {.device = device});
  const std::vector<DataSource> draws =
      arguments.tensors.empty() ? random_draws(harness.graph(), plan.batch())
                                : std::vector{file_data(arguments.tensors, harness.graph())};
  Report report(arguments.json);
  report_device(report, PlanData::of(plan), device);

  bool passed = true;
  if (arguments.test) {
    const TestReport test = run_test(harness, draws, plan.batch());
    report_test(report, test);
    passed = test.passed();
  } else {
    harness.load(draws.back());
    harness.run(plan.batch());
    report.add(
        arguments.tensors.empty() ? "ran on seeded random data" : "ran on " + arguments.tensors,
        Json::object());
  }
  if (!arguments.save.empty()) save_safetensors(arguments.save, harness.outputs());
  if (arguments.bench && passed) {
    report_timing(report, benchmark(plan, harness, draws.back()), PlanData::of(plan).bytes());
  }
  report.finish();
  return passed ? kSuccess : kFailure;
}

}  // namespace
}  // namespace mpk::cli

int main(int argc, char** argv) {
  using namespace mpk::cli;
  Arguments arguments;
  const auto define = [&](CLI::App& app) {
    app.name("mpk-run")->description("Runs, tests or times a graph or a plan.");
    app.add_option("GRAPH", arguments.path, "A JSON graph, or a plan")->required();
    app.add_option("--device", arguments.device, "Where to run (default: the GPU if there is one)")
        ->check(CLI::IsMember({"auto", "gpu", "cpu"}));
    add_compile_flags(app, arguments.options);
    app.add_option("--tensors", arguments.tensors, "Read inputs and weights (default: random data)")
        ->type_name("IN.safetensors");
    app.add_option("--save", arguments.save, "Write the outputs")->type_name("OUT.safetensors");
    app.add_flag("--test", arguments.test, "Compare the outputs with the float64 reference");
    app.add_flag("--bench", arguments.bench, "Report the median time of a run");
    app.add_flag("--json", arguments.json, "Print one JSON object");
  };
  return run_command(argc, argv, define, [&] { return run(arguments); });
}
