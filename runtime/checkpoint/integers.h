// The ways in which libraries store matrices of 4-bit integers.
#pragma once

#include "runtime/checkpoint/layouts.h"

namespace mpk {

/// Takes the tensors of each such matrix out of `files`, and returns them in the common form.
/// `scheme` is the config's quantization_config.
LazyTensors take_integer_matrices(TensorFiles& files, const Json& scheme,
                                  const LoadSettings& settings);

}  // namespace mpk
