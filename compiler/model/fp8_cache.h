// Gives a model's attention layers FP8 KV caches.
#pragma once

#include <filesystem>

#include "runtime/checkpoint/settings.h"
#include "runtime/io/json.h"

namespace mpk {

/// Edits the model's graph. The scales are those of the checkpoint in `folder`, or 1 where it has
/// none.
void declare_fp8_caches(const std::filesystem::path& folder, const LoadSettings& settings,
                        Json& graph);

}  // namespace mpk
