#pragma once

#include "runtime/io/tensor.h"

namespace mpk {

/// A tensor of floats in another float type. Throws if a finite value overflows f16.
HostTensor converted(const HostTensor& tensor, const TensorInfo& wanted);

}  // namespace mpk
