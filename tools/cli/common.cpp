#include "tools/cli/common.h"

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

int run_command(int argc, char** argv, const std::function<void(CLI::App&)>& define_flags,
                const std::function<int()>& command) {
  CLI::App app;
  try {
    define_flags(app);
    app.set_version_flag("--version", MPK_VERSION);
    app.parse(argc, argv);
    return command();
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kSuccess : kBadInput;
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}: {}\n", app.get_name(), error.what());
    return dynamic_cast<const InputError*>(&error) != nullptr ? kBadInput : kFailure;
  }
}

void check_not_overwritten(const std::string& input, const std::string& output) {
  namespace fs = std::filesystem;
  std::error_code missing;
  const bool in_folder =
      fs::equivalent(fs::path(input) / fs::path(output).filename(), output, missing);
  if (in_folder || fs::equivalent(input, output, missing)) {
    fail("{} is {} input of this command, and will not be overwritten", output,
         in_folder ? "in an" : "an");
  }
}

}  // namespace mpk::cli
