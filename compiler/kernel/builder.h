// Builds the persistent kernel with NVRTC, from only the task variants that a table uses.
#pragma once

#include <span>
#include <string>

#include "runtime/plan/ladder.h"
#include "runtime/plan/table.h"

namespace mpk {

/// A few includes and numbers. None of the user's text gets into it.
std::string kernel_source(const Config& config, std::span<const TaskVariant> variants);

/// The cubin for a GPU of this rung, from the cache on disk if it is there.
std::string build_kernel(const std::string& source, const Rung& gpu);

}  // namespace mpk
