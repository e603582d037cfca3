// The rules of a family that make tensors from others.
#pragma once

#include "runtime/checkpoint/layouts.h"

namespace mpk {

/// Where only one of two tied tensors is stored, it serves as both.
void tie_tensors(const std::vector<TensorRule>& rules, LazyTensors& tensors);

/// Joins numbered tensors, such as a layer's experts, along a new first axis.
void stack_tensors(const std::vector<TensorRule>& rules, LazyTensors& tensors);

/// Deals the rows of a fused tensor, and of its scales, out to its parts.
void split_tensors(const std::vector<TensorRule>& rules, LazyTensors& tensors);

/// With its last two sizes swapped.
LazyTensor transposed(const HostTensor& tensor);

}  // namespace mpk
