// mpk-compile
#include "compiler/graph/dot.h"
#include "runtime/device/gpu.h"
#include "runtime/io/fail.h"
#include "runtime/io/file.h"
#include "runtime/io/json.h"
#include "runtime/plan/ladder.h"
#include "runtime/plan/plan_file.h"
#include "tools/cli/common.h"
#include "tools/cli/report.h"
#include "tools/cli/tune.h"

namespace mpk::cli {
namespace {

struct Arguments {
  std::string graph, plan, dot, table;
  bool tune = false, json = false;
  CompileOptions options;
};

double read_limit_us(const PlanData& plan) {
  return plan.bytes() / find_rung(plan.cc).gigabytes_per_second / 1000;
}

void print_json(const PlanData& plan) {
  const Table& table = plan.table;
  fmt::print("{}\n", to_text({{"name", plan.name},
                              {"cc", plan.cc},
                              {"sms", table.workers},
                              {"task_set", to_string(plan.config.task_set)},
                              {"shared_memory_bytes", shared_bytes(plan.config)},
                              {"steps", table.operations.size()},
                              {"tasks", table.tasks.size()},
                              {"events", table.events.size()},
                              {"weight_bytes", static_cast<i64>(table.bytes_of(Buffer::weight))},
                              {"state_bytes", static_cast<i64>(table.bytes_of(Buffer::state))},
                              {"activation_bytes", static_cast<i64>(table.activation_bytes())},
                              {"estimate_us", plan.estimate_us},
                              {"read_limit_us", read_limit_us(plan)}}));
}

void print_summary(const PlanData& plan) {
  const Table& table = plan.table;
  const Rung& rung = find_rung(plan.cc);
  fmt::print("graph          {}, batch {}\n", quote(plan.name), plan.batch());
  fmt::print("rung           {}\n", describe_target(plan));
  fmt::print("shared memory  {} of {} bytes, {} of them the weight ring\n",
             shared_bytes(plan.config), rung.shared_bytes, plan.config.ring_bytes);
  fmt::print("tasks          {} in {} operations\n", table.tasks.size(), table.operations.size());
  fmt::print("events         {}\n", table.events.size());
  fmt::print("memory         {} of weights, {} of state, {} of activations\n",
             byte_count(table.bytes_of(Buffer::weight)), byte_count(table.bytes_of(Buffer::state)),
             byte_count(table.activation_bytes()));
  fmt::print("read limit     {:.1f} us at this rung's typical {} GB/s\n", read_limit_us(plan),
             rung.gigabytes_per_second);
}

int compile(const Arguments& arguments) {
  const std::vector outputs{arguments.plan, arguments.dot, arguments.table};
  check_outputs(
      {arguments.graph, arguments.options.family, arguments.options.base, arguments.options.draft},
      outputs);
  if (arguments.tune) {
    const Gpu gpu = require_gpu();
    if (const int cc = arguments.options.cc.value_or(gpu.cc); cc != gpu.cc)
      fail("--tune times this GPU, which is cc{}, so it cannot tune for cc{}", gpu.cc, cc);
  }
  std::error_code missing;
  const bool is_model = std::filesystem::is_directory(arguments.graph, missing);
  Plan plan = is_model                        ? compile_model(arguments.graph, arguments.options)
              : is_plan_file(arguments.graph) ? load_plan(arguments.graph, arguments.options)
                                              : compile_file(arguments.graph, arguments.options);
  check_sources(plan, outputs);
  if (arguments.tune) plan = tune(plan);
  const PlanData& data = PlanData::of(plan);
  if (!arguments.plan.empty()) plan.save(arguments.plan);
  if (!arguments.dot.empty())
    write_file(arguments.dot, {to_dot(read_graph(data.source, data.dims))});
  if (!arguments.table.empty()) write_file(arguments.table, {dump_table(data)});
  (arguments.json ? print_json : print_summary)(data);
  return kSuccess;
}

}  // namespace
}  // namespace mpk::cli

int main(int argc, char** argv) {
  using namespace mpk::cli;
  Arguments arguments;
  const auto define = [&](CLI::App& app) {
    app.name("mpk-compile")
        ->description(
            "Compiles a JSON layer graph or a checkpoint into a plan. Only --tune needs a GPU.");
    app.add_option("GRAPH", arguments.graph,
                   "A JSON graph, a Hugging Face checkpoint's folder, or a plan to upgrade or tune")
        ->required();
    add_output(app, "-o,--output", arguments.plan, "Write the plan")->type_name("PLAN");
    add_compile_flags(app, arguments.options);
    add_model_flags(app, arguments.options);
    add_output(app, "--dot", arguments.dot, "Write the graph for Graphviz");
    add_output(app, "--table", arguments.table, "Write the whole task table as JSON");
    app.add_flag("--tune", arguments.tune, "Time a few variants on this GPU, and keep the fastest");
    app.add_flag("--json", arguments.json, "Print the summary as one JSON object");
  };
  return run_command(argc, argv, define, [&] { return compile(arguments); });
}
