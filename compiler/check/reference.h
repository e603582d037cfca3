// The graph's meaning: its ops in float64, with no rounding between them.
#pragma once

#include "compiler/check/data.h"
#include "compiler/ops/op.h"

namespace mpk {

/// Whether a small error in a layer's operands can change such a result by a whole step.
constexpr bool is_discrete(DType type) { return type == DType::i32 || is_narrow(type); }

/// Of a narrow tensor, the values of its codes alone.
Doubles to_doubles(const HostTensor& tensor);

using ValueMap = std::map<ValueId, Doubles>;

/// The `wanted` values, without their scales. Others are dropped after their last use.
///
/// A choice among near ties turns on rounding. So a layer whose output is discrete reads what
/// `observed` has of its operands, which is what a run computed.
ValueMap evaluate(const Graph& graph, const DataSource& data, const std::vector<ValueId>& wanted,
                  const ValueMap& observed = {});

}  // namespace mpk
