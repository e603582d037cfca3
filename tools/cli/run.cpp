// mpk-run
#include <algorithm>

#include "compiler/check/test_mode.h"
#include "compiler/trace/trace.h"
#include "runtime/device/gpu.h"
#include "runtime/io/fail.h"
#include "runtime/io/json.h"
#include "runtime/io/safetensors.h"
#include "runtime/plan/plan_file.h"
#include "tools/cli/bench_graph.h"
#include "tools/cli/common.h"
#include "tools/cli/report.h"

namespace mpk::cli {
namespace {

struct Arguments {
  std::string path, tensors, save, trace;
  Device device = Device::automatic;
  bool test = false, bench = false, json = false;
  CompileOptions options;
};

Plan get_plan(const Arguments& arguments, Device device) {
  if (is_plan_file(arguments.path)) return load_plan(arguments.path, arguments.options);
  CompileOptions options = arguments.options;
  options.kernel = device == Device::gpu ? KernelFor::present_gpu : KernelFor::nothing;
  return compile_file(arguments.path, options);
}

std::string figures_of(const Comparison& tensor) {
  return fmt::format("max abs diff {:.3e}, relative L2 {:.3e}, worst element {:.3e}{}",
                     tensor.max_abs, tensor.relative_l2(), tensor.worst_element,
                     tensor.stray_write ? ", wrote out of bounds" : "");
}

void report_test(Report& report, const TestReport& test) {
  std::string text;
  Json fields{{"passed", test.passed()}};
  for (const Comparison& output : test.outputs) {
    const bool passed = test.passed() || output.passed();
    text += fmt::format("  {}: {}{}\n", quote(output.name), figures_of(output),
                        !passed                      ? "  <- fails"
                        : output.passed_as_a_whole() ? ""
                                                     : "  (rounding has added up)");
    fields["outputs"].push_back({{"name", output.name},
                                 {"max_abs_diff", output.max_abs},
                                 {"relative_l2", output.relative_l2()},
                                 {"worst_element", output.worst_element},
                                 {"passed", passed}});
  }
  if (test.passed()) {
    const double worst = std::ranges::max(test.tensors, {}, &Comparison::relative_l2).relative_l2();
    text +=
        fmt::format("  each operation on its own operands: relative L2 at most {:.3e}\n", worst);
  } else {
    const Comparison& first = *std::ranges::find(test.tensors, false, &Comparison::passed);
    text += fmt::format(
        "  first tensor to diverge: {}\n  on its own operands: {}, worst row {:.3e}\n"
        "  the bounds are {} (L2), {} (element) and {} (row)\n",
        test.first_divergence, figures_of(first), first.worst_row, kRelativeL2Bound, kElementBound,
        kRowBound);
    fields["first_divergence"] = test.first_divergence;
  }
  report.add(text + (test.passed() ? "PASSED" : "FAILED"), fields);
}

void report_timing(Report& report, const Timing& timing, double bytes) {
  const std::string rest =
      timing.uncaptured_us
          ? fmt::format(" in a CUDA graph; {:.1f} us launched one by one", *timing.uncaptured_us)
          : "";
  report.add_timing(timing.median_us, bytes, rest);
  if (timing.uncaptured_us) report.set("uncaptured_us", *timing.uncaptured_us);
}

int run(const Arguments& arguments) {
  check_outputs({arguments.path, arguments.tensors}, {arguments.save, arguments.trace});
  const Device device = resolve(arguments.device);
  Plan plan = get_plan(arguments, device);
  check_sources(plan, {arguments.save, arguments.trace});
  if (!arguments.trace.empty()) plan = with_tracing(plan);
  Harness harness(plan, {.device = device});
  const std::vector<DataSource> draws =
      arguments.tensors.empty() ? random_draws(harness.graph(), plan.batch())
                                : std::vector{file_data(arguments.tensors, harness.graph())};
  Report report(arguments.json);
  report.add_device(PlanData::of(plan), device);

  bool passed = true;
  if (arguments.test) {
    const TestReport test = run_test(harness, draws, plan.batch());
    report_test(report, test);
    passed = test.passed();
  } else {
    harness.load(draws.back());
    harness.run(plan.batch());
    report.add(arguments.tensors.empty() ? "ran on seeded random data"
                                         : "ran on " + arguments.tensors);
  }
  if (!arguments.save.empty()) save_safetensors(arguments.save, harness.outputs());
  if (arguments.bench && passed) {
    report_timing(report, benchmark(plan, harness, draws.back()), PlanData::of(plan).bytes());
  }
  if (!arguments.trace.empty()) {
    // The first run also loads the kernel and warms the caches.
    harness.run(plan.batch());
    report.add_trace(harness.session(), arguments.trace);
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
    add_device_flag(app, arguments.device);
    add_compile_flags(app, arguments.options);
    app.add_option("--tensors", arguments.tensors, "Read inputs and weights (default: random data)")
        ->type_name("IN.safetensors");
    add_output(app, "--save", arguments.save, "Write the outputs")->type_name("OUT.safetensors");
    app.add_flag("--test", arguments.test, "Compare each operation with the float64 reference");
    app.add_flag("--bench", arguments.bench, "Report the median time of a run");
    add_output(app, "--trace", arguments.trace, "Write one run's timeline, for Perfetto");
    app.add_flag("--json", arguments.json, "Print one JSON object");
  };
  return run_command(argc, argv, define, [&] { return run(arguments); });
}
