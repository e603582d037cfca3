// Files of the source tree, as they were when the library was built.
#pragma once

#include <span>

namespace mpk {

struct EmbeddedFile {
  const char* name;
  const char* text;
};

/// The device headers, for NVRTC.
std::span<const EmbeddedFile> embedded_headers();
/// The model families that ship, and their blocks.
std::span<const EmbeddedFile> embedded_families();

}  // namespace mpk
