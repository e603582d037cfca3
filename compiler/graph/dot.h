#pragma once

#include <string>

#include "compiler/graph/graph.h"

namespace mpk {

/// The graph for Graphviz: a node for each input, weight and layer.
std::string to_dot(const Graph& graph);

}  // namespace mpk
