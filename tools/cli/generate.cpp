// mpk-generate
#include <fmt/format.h>
#include <unistd.h>

#include "compiler/check/data.h"
#include "compiler/model/import.h"
#include "compiler/trace/trace.h"
#include "runtime/checkpoint/stop_tokens.h"
#include "runtime/device/gpu.h"
#include "runtime/serve/weights.h"
#include "tools/cli/bench_decode.h"
#include "tools/cli/common.h"
#include "tools/cli/report.h"

namespace mpk::cli {
namespace {

struct Arguments {
  std::string model, plan, save_logits, trace;
  std::optional<std::string> tokens;
  Request request;
  Device device = Device::automatic;
  bool random_weights = false, ignore_eos = false, bench = false, json = false;
  int batch = 1, context = 128;
  CompileOptions options;
};

std::vector<int> parse_tokens(const std::string& text) {
  std::vector<int> tokens;
  for (const std::string& word : CLI::detail::split(text, ',')) {
    tokens.push_back(parse_integer<int>(CLI::detail::trim_copy(word), "--tokens"));
  }
  return tokens;
}

/// Gives each sequence room for its prompt and its reply, unless --dim says how much.
Plan compile_for(const Arguments& arguments, Device device, i64 prompt, i64 reply) {
  CompileOptions options = arguments.options;
  options.kernel = device == Device::gpu ? KernelFor::present_gpu : KernelFor::nothing;
  options.dims.try_emplace("batch", arguments.batch);
  if (options.dims.try_emplace("context", prompt).second) {
    // With LongRoPE, the limit is the long one only if the prompt needs that.
    const i64 limit = context_limit(arguments.model, options);
    options.dims["context"] = std::clamp<i64>(prompt + reply, 1, limit);
  }
  return compile_model(arguments.model, options);
}

Plan get_plan(const Arguments& arguments, Device device, i64 prompt, i64 reply) {
  const Plan plan = arguments.plan.empty() ? compile_for(arguments, device, prompt, reply)
                                           : load_plan(arguments.plan, arguments.options);
  return arguments.trace.empty() ? plan : with_tracing(plan);
}

void show_progress(const LoadProgress& progress) {
  if (progress.done == 0) {
    const auto size = [](size_t bytes) { return byte_count(static_cast<double>(bytes)); };
    fmt::print(stderr, "needs {}: {} of weights, {} of KV cache, {} of activations\n",
               size(progress.weight_bytes + progress.cache_bytes + progress.activation_bytes),
               size(progress.weight_bytes), size(progress.cache_bytes),
               size(progress.activation_bytes));
  }
  if (isatty(STDERR_FILENO) != 0) {
    fmt::print(stderr, "\rloading {:3.0f}%{}", 100 * progress.done, progress.done == 1 ? "\n" : "");
  }
}

std::unique_ptr<Conversations> load(const Arguments& arguments, const Plan& plan, Device device) {
  const GeneratorOptions options{.device = device,
                                 .progress = show_progress,
                                 .base = arguments.options.base,
                                 .draft = arguments.options.draft};
  return std::make_unique<Conversations>(plan,
                                         arguments.random_weights
                                             ? random_weights(plan)
                                             : model_weights(plan, arguments.model, options),
                                         read_stop_tokens(arguments.model, options.base), options);
}

/// A drafter's logits for the first sequence, if the session's latest step was a round.
std::optional<HostTensor> draft_logits_of(const Session& session) {
  std::vector<char> bytes;
  i64 columns = 0;
  const PlanData& plan = session.plan();
  for (int b = 0; b < std::ssize(plan.table.buffers); ++b) {
    const Buffer& buffer = plan.table.buffers[b];
    if (buffer.kind != Buffer::output || !plan.outputs[buffer.tensor].name.starts_with(kDraftScope))
      continue;
    const size_t own = plan.outputs[buffer.tensor].bytes() / plan.batch();
    columns = columns_of(plan.outputs[buffer.tensor]);
    bytes.resize(bytes.size() + own);
    copy_bytes(session.device(), &bytes[bytes.size() - own], session.locate(b).row(0), own);
  }
  if (columns == 0) return std::nullopt;
  const std::shared_ptr<char[]> data = std::make_unique<char[]>(bytes.size());
  std::ranges::copy(bytes, data.get());
  return HostTensor{{"draft_logits", DType::f32, {std::ssize(bytes) / 4 / columns, columns}}, data};
}

void conclude(const Arguments& arguments, const Conversations& sequences, const Reply& reply,
              Report& report) {
  report.set("tokens", reply.tokens);
  if (!arguments.trace.empty()) report.add_trace(sequences.latest(), arguments.trace);
  if (arguments.save_logits.empty()) return;
  const i64 rows = std::ssize(reply.tokens);
  const HostTensor logits{
      {"logits", DType::f32, {rows, std::ssize(reply.logits) / rows}},
      {std::shared_ptr<void>(), reinterpret_cast<const char*>(reply.logits.data())}};
  std::vector tensors{logits};
  if (const std::optional<HostTensor> drafted = draft_logits_of(sequences.latest()))
    tensors.push_back(*drafted);
  save_safetensors(arguments.save_logits, tensors);
}

void bench(const Arguments& arguments, Device device, Report& report) {
  if (arguments.context < 1) fail("--context must be at least 1, but it is {}", arguments.context);
  const Plan plan = get_plan(arguments, device, arguments.context, kTimedSteps);
  check_timing(Model::of(plan).limits, arguments.batch, arguments.context);
  report.add_device(PlanData::of(plan), device);
  const auto sequences = load(arguments, plan, device);
  const bool drafts = !arguments.options.draft.empty() && Model::of(plan).limits.drafts > 0;
  sequences->set_drafting(drafts ? Drafting::Mode::always : Drafting::Mode::never);
  const DecodeTiming timing =
      time_decoding(plan, *sequences, arguments.batch, arguments.context, arguments.request);
  if (drafts && timing.drafted == 0)
    fail("no step drafted: only up to {} sequences can, and only without a mask",
         Model::of(plan).limits.drafting_batch());
  report.add_timing(timing.step_us, timing.bytes,
                    drafts
                        ? fmt::format(", for a round of {} drafts", Model::of(plan).limits.drafts)
                        : fmt::format(", {:.0f} tokens/s", arguments.batch * 1e6 / timing.step_us));
  report.set("steps", timing.steps);
  report.add(fmt::format("first token of a {}-token prompt: {:.2f} ms", arguments.context,
                         timing.first_token_us / 1000),
             {{"first_token_us", timing.first_token_us}});
  if (timing.experts) {
    report.add(fmt::format("{:.1f} distinct experts read in a layer", *timing.experts),
               {{"experts", *timing.experts}});
  }
  report.set("weight_bytes", static_cast<i64>(PlanData::of(plan).table.bytes_of(Buffer::weight)));
  report.set("prompt", timing.prompt);
  conclude(arguments, *sequences, timing.reply, report);
}

void generate(const Arguments& arguments, Device device, Report& report) {
  if (!arguments.tokens) fail("give the prompt's token ids with --tokens, or ask for --bench");
  Request request = arguments.request;
  request.prompt = parse_tokens(*arguments.tokens);
  request.stop_at_eos = !arguments.ignore_eos;
  const Plan plan = get_plan(arguments, device, std::ssize(request.prompt), request.max_new);
  // Loading can take minutes, so a bad request is refused first.
  check_request(Model::of(plan).limits, request);

  report.add_device(PlanData::of(plan), device);
  const auto sequences = load(arguments, plan, device);
  const int sequence = sequences->open();
  sequences->submit(sequence, request);
  Reply reply;
  while (sequences->run([&](const Token& token) {
    if (!arguments.json) fmt::print("{}{}", reply.tokens.empty() ? "" : ",", token.id);
    std::fflush(stdout);
    reply.add(token);
  })) {
  }
  report.add("", {{"finish", reply.finish == Finish::eos ? "eos" : "length"}});
  const Passes& passes = sequences->passes(sequence);
  report.set("steps", passes.steps);
  report.set("drafted", passes.drafted);
  report.set("accepted", passes.accepted);
  conclude(arguments, *sequences, reply, report);
}

void define_flags(CLI::App& app, Arguments& arguments) {
  Request& request = arguments.request;
  app.name("mpk-generate")->description("Generates token ids from a Hugging Face checkpoint.");
  app.add_option("MODEL_DIR", arguments.model, "The checkpoint's folder")->required();
  const std::array generating{
      app.add_option("--tokens", arguments.tokens, "The prompt")->type_name("1,2,3"),
      add_integer<int>(app, "--max-new", request.max_new, "The most new tokens (default: 32)"),
      app.add_flag("--ignore-eos", arguments.ignore_eos, "Go on past an EOS id")};
  add_output(app, "--save-logits", arguments.save_logits, "Write each new token's logits")
      ->type_name("OUT.safetensors");
  app.add_option("--temperature", request.temperature,
                 "Sample at this temperature (default: 0, greedy)");
  add_integer<int>(app, "--top-k", request.top_k, "Sample from the N likeliest tokens");
  app.add_option("--top-p", request.top_p, "Sample from the likeliest tokens that weigh this much");
  add_integer<u64>(app, "--seed", request.seed, "Of the sampling (default: 0)");
  add_device_flag(app, arguments.device);
  app.add_option("--plan", arguments.plan, "Use a plan from mpk-compile")->type_name("PLAN");
  add_compile_flags(app, arguments.options);
  add_model_flags(app, arguments.options);
  app.add_flag("--random-weights", arguments.random_weights,
               "Use random weights; the folder may have none");
  CLI::Option* bench =
      app.add_flag("--bench", arguments.bench, "Report the median time of a decode step");
  for (CLI::Option* option : generating) bench->excludes(option);
  add_integer<int>(app, "--batch", arguments.batch, "Sequences to time (default: 1)")->needs(bench);
  add_integer<int>(app, "--context", arguments.context, "Tokens in each (default: 128)")
      ->needs(bench);
  add_output(app, "--trace", arguments.trace, "Write the last step's timeline, for Perfetto");
  app.add_flag("--json", arguments.json, "Print one JSON object");
}

}  // namespace
}  // namespace mpk::cli

int main(int argc, char** argv) {
  using namespace mpk::cli;
  Arguments arguments;
  return run_command(
      argc, argv, [&](CLI::App& app) { define_flags(app, arguments); },
      [&] {
        check_outputs({arguments.model, arguments.plan, arguments.options.family,
                       arguments.options.base, arguments.options.draft},
                      {arguments.save_logits, arguments.trace});
        arguments.request.keep_logits = !arguments.save_logits.empty();
        Report report(arguments.json);
        (arguments.bench ? bench : generate)(arguments, resolve(arguments.device), report);
        report.finish();
        return kSuccess;
      });
}
