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
/// The graphs that ship, among them the model families.
std::span<const EmbeddedFile> embedded_graphs();

}  // namespace mpk
