// What more than one op means.
#pragma once

#include "compiler/ops/op.h"

namespace mpk::ops {

inline double epsilon_of(const Layer& layer) { return layer.number("eps", 1e-6); }

/// What an op with an optional "residual" adds its sums to.
Doubles residual_or_zeros(const Layer& layer, const Graph& graph, Operands& operands);

/// The "input", with each run of as many values as the "weight" has normalised and scaled by it.
Doubles normalised(const Layer& layer, const Graph& graph, Operands& operands);

/// output += input x weight^T, with one matrix of the weight.
void add_product(std::span<const double> input, const ScaledTensor& weight, i64 matrix,
                 std::span<double> output);

/// The shape rule of an op that turns each row of its "input" into an id.
TensorInfo one_id_per_row(const Layer& layer, const Graph& graph);

/// The first of the largest. It is -1 if a value is NaN, or the largest is not finite.
int index_of_largest(std::span<const double> values);

}  // namespace mpk::ops
