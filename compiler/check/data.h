// Where a graph's inputs and weights come from.
#pragma once

#include <filesystem>
#include <functional>

#include "compiler/graph/graph.h"
#include "mpk/plan.h"
#include "runtime/checkpoint/checkpoint.h"

namespace mpk {

/// Gives the same data each time that it is asked for a tensor, so none needs to be kept.
using DataSource = std::function<HostTensor(const Value&)>;

/// Normal values, which depend only on the seed and on the tensor's name and spread.
DataSource random_data(u64 seed);

/// The same for the weights of a model's plan.
WeightSource random_weights(const Plan& plan);

/// Checks at once that a safetensors file has every input and weight of the graph. State that it
/// lacks is zero.
DataSource file_data(const std::filesystem::path& path, const Graph& graph);

}  // namespace mpk
