#include "tools/cli/common.h"

#include <set>

#include "runtime/checkpoint/checkpoint.h"
#include "runtime/checkpoint/stop_tokens.h"
#include "runtime/plan/model.h"
#include "runtime/plan/plan_data.h"
#include "runtime/serve/weights.h"

namespace mpk::cli {

void add_device_flag(CLI::App& app, Device& device) {
  const auto set = [&device](const std::string& name) {
    device = name == "auto" ? Device::automatic : name == "gpu" ? Device::gpu : Device::cpu;
  };
  app.add_option_function<std::string>("--device", set,
                                       "Where to run (default: the GPU if there is one)")
      ->check(CLI::IsMember({"auto", "gpu", "cpu"}));
}

void add_compile_flags(CLI::App& app, CompileOptions& options) {
  add_integer<int>(app, "--cc", options.cc,
                   "Compute capability, such as 90 or 120 (default: the GPU's, or 90)");
  add_integer<int>(app, "--sms", options.sms,
                   "Number of workers (default: the GPU's SMs, or a typical count)");
  const auto set_dims = [&options](const std::vector<std::string>& settings) {
    for (const std::string& setting : settings) {
      const size_t equals = setting.rfind('=');
      if (equals == std::string::npos) fail("--dim takes NAME=N, not {}", quote(setting));
      options.dims[setting.substr(0, equals)] =
          parse_integer<std::int64_t>(setting.substr(equals + 1), "--dim");
    }
  };
  app.add_option_function<std::vector<std::string>>("--dim", set_dims,
                                                    "Set one of the graph's dims")
      ->type_name("NAME=N")
      ->allow_extra_args(false);
}

void add_model_flags(CLI::App& app, CompileOptions& options) {
  app.add_option("--quantize", options.quantize, "Quantise a checkpoint's layers as they load")
      ->type_name("fp8|fp6|nvfp4|mxfp4|int4");
  app.add_option("--dtype", options.dtype,
                 "Run a checkpoint in this type (default: f16 if it is f16, or else bf16)")
      ->type_name("bf16|f16");
  app.add_option("--kv-cache-dtype", options.kv_cache_dtype,
                 "Keep a model's KV cache in half the memory")
      ->type_name("fp8");
  app.add_flag_function(
      "--lossless,!--no-lossless", [&options](i64 votes) { options.lossless = votes > 0; },
      "Pack a model's bf16 matrices in 12 bits a value (default: unless it is tiny)");
  app.add_option("--family", options.family, "Read the model's layers from your own family file")
      ->type_name("FILE");
  app.add_option("--base", options.base, "The base checkpoint of a folder with only a LoRA adapter")
      ->type_name("DIR");
  app.add_option("--draft", options.draft,
                 "What drafts a model's tokens (default: mtp if it has that head, else lookup)")
      ->type_name("lookup|mtp|none|DIR");
}

int run_command(int argc, char** argv, const std::function<void(CLI::App&)>& define_flags,
                const std::function<int()>& command) {
  CLI::App app;
  try {
    define_flags(app);
    app.set_version_flag("--version", MPK_VERSION);
    app.parse(argc, argv);
    const int status = command();
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
      fail<RunError>("cannot write to standard output");
    return status;
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kSuccess : kBadInput;
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}: {}\n", app.get_name(), error.what());
    return dynamic_cast<const InputError*>(&error) != nullptr ? kBadInput : kFailure;
  }
}

Plan load_plan(const std::string& path, const CompileOptions& options) {
  if (options.cc || options.sms || !options.dims.empty() || !options.quantize.empty() ||
      !options.dtype.empty() || !options.kv_cache_dtype.empty() || !options.family.empty() ||
      options.lossless.has_value())
    fail(
        "{} is a plan, so --cc, --sms, --dim, --quantize, --dtype, --kv-cache-dtype, --family and "
        "--lossless were fixed when it was compiled",
        path);
  Plan plan = Plan::load(path);
  const Model* model = Model::find(plan);
  if (model == nullptr && !options.draft.empty())
    fail("{} is the plan of a graph, which has no drafter", path);
  if (model != nullptr) in_context(path, [&] { check_drafter(model->limits, options.draft); });
  return plan;
}

CLI::Option* add_output(CLI::App& app, const std::string& flag, std::string& path,
                        const char* help) {
  const auto is_named = [](const std::string& name) {
    return name.empty() ? "the file's name is empty" : "";
  };
  return app.add_option(flag, path, help)->type_name("FILE")->check(is_named);
}

void check_outputs(const std::vector<std::string>& inputs,
                   const std::vector<std::string>& outputs) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  std::set<fs::path> taken{fs::weakly_canonical("/dev/stdout", ignored)};
  for (const std::string& input : inputs) {
    for (const fs::path& file : fs::is_directory(input, ignored) ? checkpoint_files(input)
                                                                 : std::vector<fs::path>{input}) {
      taken.insert(fs::weakly_canonical(fs::absolute(file, ignored), ignored));
    }
    for (const fs::path& file : stop_token_files(input)) {
      taken.insert(fs::weakly_canonical(fs::absolute(file, ignored), ignored));
    }
  }
  for (const std::string& output : outputs) {
    if (output.empty() || fs::is_other(output, ignored)) continue;
    const fs::path path = fs::weakly_canonical(fs::absolute(output, ignored), ignored);
    if (!fs::is_directory(path.parent_path(), ignored))
      fail("cannot write {}: it has no folder", output);
    if (!taken.insert(path).second)
      fail("{} is an input or another output of this command, and will not be overwritten", output);
  }
}

void check_sources(const Plan& plan, const std::vector<std::string>& outputs) {
  for (const CustomCode& code : PlanData::of(plan).custom) check_outputs({code.file}, outputs);
}

}  // namespace mpk::cli
