// A graph after reading: repeats are expanded, and each assignment of a name is its own value.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/io/tensor.h"

namespace mpk {

using ValueId = int;
constexpr ValueId kNoValue = -1;

struct Value : TensorInfo {
  enum Kind { input, weight, computed };
  Kind kind = computed;
  int index = 0;      ///< Among the graph's inputs or weights.
  double spread = 1;  ///< The standard deviation of its random data.
};

struct Op;

struct Layer {
  const Op* op = nullptr;
  std::string label;                            ///< Such as `layers[2] (linear -> "down")`.
  std::map<std::string_view, ValueId> tensors;  ///< By field.
  std::map<std::string_view, double> numbers;
  ValueId output = kNoValue;

  /// kNoValue for an optional field that is absent.
  [[nodiscard]] ValueId operator[](std::string_view field) const {
    const auto found = tensors.find(field);
    return found == tensors.end() ? kNoValue : found->second;
  }
};

struct Graph {
  std::string name;
  std::map<std::string, i64> dims;
  /// A run may use fewer rows of each activation whose first size is this.
  int batch = 1;
  std::vector<Value> values;
  std::vector<Layer> layers;
  std::vector<ValueId> inputs, weights, outputs;

  /// The rows that one item of the batch takes in a tensor; 0 if it has no batch dimension.
  [[nodiscard]] int rows_per_item(const TensorInfo& tensor) const {
    const bool batched = tensor.shape.size() > 1 && tensor.shape.front() == batch;
    return batched ? static_cast<int>(rows_of(tensor) / batch) : 0;
  }
};

constexpr i64 kMaxLayers = 100'000;

/// Reads and validates a JSON graph. `dims` replaces values of the graph's own.
Graph read_graph(std::string_view text, const std::map<std::string, i64>& dims);

}  // namespace mpk
