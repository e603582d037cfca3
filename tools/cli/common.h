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
void add_device_flag(CLI::App& app, Device& device);

/// Parses the arguments, runs `command`, and turns errors into a message and an exit status.
int run_command(int argc, char** argv, const std::function<void(CLI::App&)>& define_flags,
                const std::function<int()>& command);

/// Throws if writing `output` would replace `input`, or a file of that folder.
void check_not_overwritten(const std::string& input, const std::string& output);

}  // namespace mpk::cli
