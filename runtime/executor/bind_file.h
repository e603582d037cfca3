// Weights and state from a safetensors file.
#pragma once

#include "runtime/executor/session.h"
#include "runtime/io/safetensors.h"

namespace mpk {

/// The file's tensor of this name. A float of another type is converted.
HostTensor tensor_as(const Safetensors& file, const TensorInfo& wanted);

/// Binds each weight and state that the file has, and returns their names. Throws if it has none.
std::vector<std::string> bind_file(Session& session, const std::filesystem::path& path,
                                   Stream stream);

}  // namespace mpk
