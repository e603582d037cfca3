// The CUDA source of a graph's own ops, on its way into the kernel.
#pragma once

#include <filesystem>

#include "compiler/graph/graph.h"
#include "runtime/plan/plan_data.h"

namespace mpk {

/// Reads each op's source, whose path starts from `folder`. It refuses what can work only in a
/// kernel of its own.
std::vector<CustomCode> read_custom_code(const Graph& graph, const std::filesystem::path& folder);

/// Their part of the kernel's source, in which lines keep their files and numbers.
std::string custom_source(std::span<const CustomCode> code);

/// The message for the user, from NVRTC's log of a failed build.
std::string explain_errors(std::span<const CustomCode> code, const std::string& log);

}  // namespace mpk
