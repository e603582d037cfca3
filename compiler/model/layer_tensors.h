// A family's tensors whose shapes differ from layer to layer.
#pragma once

#include <string>

#include "runtime/io/json.h"
#include "tasks/common/base.h"

namespace mpk {

/// With the layer's number in place of each {i}.
std::string name_in_layer(std::string name, i64 layer);

/// A graph gives a tensor with {i} one shape. So this declares each tensor whose shape names a dim
/// that is a list once for every layer that uses it. It also drops the state that no layer uses.
void declare_layer_tensors(Json& graph);

/// The family's name for a tensor, which has {i} for the number of one of its layers.
std::string pattern_of(const std::string& name, const Json& weights, i64 layers);

}  // namespace mpk
