// Quantises a checkpoint's matrices as they load.
#pragma once

#include "runtime/io/tensor.h"

namespace mpk {

/// What a matrix, or a stack of them, becomes. The scales are for values of one row.
struct QuantisedForm {
  TensorInfo codes, scales;
  std::optional<TensorInfo> tensor_scale;
};

/// Those tensors, in that order.
std::vector<HostTensor> quantise(const HostTensor& matrix, const QuantisedForm& form);

}  // namespace mpk
