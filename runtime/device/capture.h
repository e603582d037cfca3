#pragma once

#include <memory>

#include "mpk/executor.h"

namespace mpk {

/// If a CUDA graph is capturing `stream`, the graph shares `resources` until it, its copies and
/// their launches are gone.
void share_with_capture(Stream stream, const std::shared_ptr<void>& resources);

}  // namespace mpk
