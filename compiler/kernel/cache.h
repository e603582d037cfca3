#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace mpk {

/// The cubin stored under `key`, or else the result of `build`, which is then stored.
///
/// The cache is $MPK_CACHE_DIR, $XDG_CACHE_HOME/mpk or ~/.cache/mpk. Processes can share it, and a
/// damaged or read-only one costs only a rebuild.
std::string cached_kernel(std::uint64_t key, const std::function<std::string()>& build);

}  // namespace mpk
