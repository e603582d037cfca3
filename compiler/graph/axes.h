// Which sizes of which values are the batch, or another axis that a run may cut short.
#pragma once

#include "compiler/graph/dims.h"
#include "compiler/graph/graph.h"

namespace mpk {

/// The dims that are axes: "batch", and then those of the graph's "axes".
std::vector<std::string> axis_names(const Json& root);

/// Sets the graph's axes, once its tensors are declared. If none of those names the batch, it is
/// the first size of each input that has that size.
void choose_axes(const std::vector<std::string>& names, const Dims& dims, Graph& graph);

/// Gives a layer's result the axes of the operands that its rows come from.
void inherit_axes(const Layer& layer, ValueId result, Graph& graph);

}  // namespace mpk
