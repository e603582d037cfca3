// The graph's meaning: its ops in float64, with no rounding between them.
#pragma once

#include "compiler/check/data.h"
#include "compiler/ops/op.h"

namespace mpk {

Doubles to_doubles(const HostTensor& tensor);

/// The `wanted` values. Others are dropped after their last use.
std::map<ValueId, Doubles> evaluate(const Graph& graph, const DataSource& data,
                                    const std::vector<ValueId>& wanted);

}  // namespace mpk
