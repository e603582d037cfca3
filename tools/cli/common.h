// What the command lines share.
#pragma once

#include <CLI/CLI.hpp>
#include <charconv>
#include <functional>

#include "mpk/compiler.h"
#include "mpk/executor.h"
#include "runtime/io/fail.h"

namespace mpk::cli {

enum ExitStatus { kSuccess = 0, kFailure = 1, kBadInput = 2 };

/// Decimal only: CLI11 would read "--sms 0132" as octal.
template <class Integer>
Integer parse_integer(const std::string& text, std::string_view flag) {
  Integer value = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  if (error == std::errc::result_out_of_range) fail("{}: {} is too large", flag, quote(text));
  if (error != std::errc() || stop != end) {
    fail("{}: {} is not {}", flag, quote(text),
         std::is_signed_v<Integer> ? "an integer" : "0 or a positive integer");
  }
  return value;
}

/// `target` is an Integer, or an optional one.
template <class Integer, class Target>
CLI::Option* add_integer(CLI::App& app, const std::string& flag, Target& target, const char* help) {
  const auto set = [flag, &target](const std::string& text) {
    target = parse_integer<Integer>(text, flag);
  };
  return app.add_option_function<std::string>(flag, set, help)->type_name("N");
}

/// --cc, --sms and --dim.
void add_compile_flags(CLI::App& app, CompileOptions& options);
/// --quantize, --dtype, --kv-cache-dtype, --family and --base.
void add_model_flags(CLI::App& app, CompileOptions& options);
void add_device_flag(CLI::App& app, Device& device);

/// Parses the arguments, runs `command`, and turns errors into a message and an exit status.
int run_command(int argc, char** argv, const std::function<void(CLI::App&)>& define_flags,
                const std::function<int()>& command);

/// Throws if `options` sets anything.
Plan load_plan(const std::string& path, const CompileOptions& options);

/// A flag that names a file to write.
CLI::Option* add_output(CLI::App& app, const std::string& flag, std::string& path,
                        const char* help);

/// Throws, before any work, if an output has no folder or would replace an input or another output.
/// An input may be a checkpoint's folder. Empty names are skipped.
void check_outputs(const std::vector<std::string>& inputs, const std::vector<std::string>& outputs);

/// The same for the source files of a plan's custom ops.
void check_sources(const Plan& plan, const std::vector<std::string>& outputs);

}  // namespace mpk::cli
