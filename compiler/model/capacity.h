// How much context and KV cache a model gets where nobody says.
#pragma once

#include "mpk/compiler.h"
#include "mpk/executor.h"

namespace mpk {

/// `options.dims`, with a `context` and a `cache` where it lacks them. The cache takes at most
/// `memory_share` of what the weights leave of the device's free memory.
std::map<std::string, std::int64_t> fit_capacity(const std::filesystem::path& folder,
                                                 const CompileOptions& options, Device device,
                                                 double memory_share);

}  // namespace mpk
