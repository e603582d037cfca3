// What the command lines share.
#pragma once

#include <CLI/CLI.hpp>
#include <functional>

#include "mpk/compiler.h"
#include "runtime/plan/plan_data.h"

namespace mpk::cli {

enum ExitStatus { kSuccess = 0, kFailure = 1, kBadInput = 2 };

/// --cc, --sms and --dim.
void add_compile_flags(CLI::App& app, CompileOptions& options);

/// Parses the arguments, runs `command`, and turns errors into a message and an exit status.
int run_command(int argc, char** argv, const std::function<void(CLI::App&)>& define_flags,
                const std::function<int()>& command);

/// Throws if writing `output` would replace `input`.
void check_not_overwritten(const std::string& input, const std::string& output);

/// Such as "cc120, ampere tasks, 170 SMs".
std::string describe_target(const PlanData& plan);

}  // namespace mpk::cli
