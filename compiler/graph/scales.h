// The scales of a graph's narrow tensors.
#pragma once

#include "compiler/graph/graph.h"

namespace mpk {

/// Throws unless their type and shape suit the tensor.
void check_scales(const TensorInfo& tensor, const Value& scales);

/// Checks a declared tensor's scales, either of which may be kNoValue, and shares its spread out
/// between them and its codes.
void attach_scales(Graph& graph, ValueId tensor, ValueId scales, ValueId tensor_scale);

/// The same, for an int4 weight whose scales are attached.
void attach_zero_points(Graph& graph, ValueId tensor, ValueId zero_points);
void attach_order(Graph& graph, ValueId tensor, ValueId order);

}  // namespace mpk
