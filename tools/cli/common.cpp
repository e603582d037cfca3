#include "tools/cli/common.h"

#include <charconv>

#include "runtime/io/fail.h"
#include "runtime/plan/ladder.h"

namespace mpk::cli {
namespace {

/// Decimal only: CLI11 would read "--sms 0132" as octal.
template <class Integer>
Integer parse_integer(const std::string& text, std::string_view flag) {
  Integer value = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  if (error == std::errc::result_out_of_range) fail("{}: {} is too large", flag, quote(text));
  if (error != std::errc() || stop != end) fail("{}: {} is not an integer", flag, quote(text));
  return value;
}

}  // namespace

void add_compile_flags(CLI::App& app, CompileOptions& options) {
  const auto add_integer = [&](const std::string& flag, std::optional<int>& value,
                               const char* help) {
    const auto set = [flag, &value](const std::string& text) {
      value = parse_integer<int>(text, flag);
    };
    app.add_option_function<std::string>(flag, set, help)->type_name("N");
  };
  add_integer("--cc", options.cc,
              "Compute capability, such as 90 or 120 (default: the GPU's, or 90)");
  add_integer("--sms", options.sms,
              "Number of workers (default: the GPU's SMs, or a typical count)");
  const auto set_dims = [&options](const std::vector<std::string>& settings) {
    for (const std::string& setting : settings) {
      const size_t equals = setting.rfind('=');
      if (equals == std::string::npos) fail("--dim takes NAME=N, not {}", quote(setting));
      options.dims[setting.substr(0, equals)] =
          parse_integer<i64>(setting.substr(equals + 1), "--dim");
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
  std::error_code missing;
  if (std::filesystem::equivalent(input, output, missing)) {
    fail("{} is an input of this command, and will not be overwritten", output);
  }
}

std::string describe_target(const PlanData& plan) {
  return fmt::format("cc{}, {} tasks, {} SMs", plan.cc, to_string(plan.config.task_set),
                     plan.table.workers);
}

}  // namespace mpk::cli
