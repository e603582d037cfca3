// A graph after reading: repeats are expanded, and each assignment of a name is its own value.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/io/tensor.h"

namespace mpk {

using ValueId = int;
constexpr ValueId kNoValue = -1;

struct Value : TensorInfo {
  enum Kind { input, weight, state, computed };
  Kind kind = computed;
  int index = 0;      ///< Among the graph's inputs, weights or states.
  double spread = 1;  ///< The standard deviation of its random data.
  /// Its random integers lie below this, so that the layers which read them can use them.
  std::optional<i64> bound;
  bool distinct = false;  ///< They also differ from each other, as far as the bound allows.
  bool ascending = false;
  /// A narrow tensor stands for its codes times these two. See `scale_block`.
  ValueId scales = kNoValue;
  ValueId tensor_scale = kNoValue;
  bool is_scale = false;  ///< Its random values are positive, and lie around `spread`.

  void limit_to(i64 most) { bound = lesser(most, bound.value_or(most)); }
};

/// Those of `scales` and `tensor_scale` that it has.
inline std::vector<ValueId> scales_of(const Value& value) {
  std::vector<ValueId> ids{value.scales, value.tensor_scale};
  std::erase(ids, kNoValue);
  return ids;
}

/// These values, and then the scales that reading them takes.
inline std::vector<ValueId> with_scales(std::vector<ValueId> ids,
                                        const std::vector<Value>& values) {
  for (size_t i = 0, given = ids.size(); i < given; ++i) {
    for (const ValueId scale : scales_of(values[ids[i]])) ids.push_back(scale);
  }
  return ids;
}

inline std::string_view to_string(Value::Kind kind) {
  return kind == Value::input ? "input" : kind == Value::weight ? "weight" : "state";
}

/// Whether its first size counts rows.
inline bool has_rows(const TensorInfo& tensor) {
  return tensor.shape.size() > 1 || tensor.dtype == DType::i32;
}

/// A tensor's rows belong to the sequences in equal runs, and `positions` has an entry for each.
inline int sequence_rows(const TensorInfo& tensor, const TensorInfo& positions) {
  return static_cast<int>(rows_of(tensor) / rows_of(positions));
}

struct Op;
class CustomOp;

struct Layer {
  const Op* op = nullptr;
  std::string label;                            ///< Such as `layers[2] (linear -> "down")`.
  std::map<std::string_view, ValueId> tensors;  ///< By field.
  std::map<std::string_view, double> numbers;
  std::map<std::string_view, std::string> words;
  ValueId output = kNoValue;
  std::map<std::string_view, ValueId> results;  ///< Further outputs, by field.

  /// kNoValue for an optional field that is absent.
  [[nodiscard]] ValueId operator[](std::string_view field) const {
    const auto found = tensors.find(field);
    return found == tensors.end() ? kNoValue : found->second;
  }

  /// kNoValue if the layer has no such extra output.
  [[nodiscard]] ValueId result(std::string_view field) const {
    const auto found = results.find(field);
    return found == results.end() ? kNoValue : found->second;
  }

  [[nodiscard]] std::vector<ValueId> operands() const {
    std::vector<ValueId> ids;
    ids.reserve(tensors.size());
    for (const auto& [field, id] : tensors) ids.push_back(id);
    return ids;
  }

  /// The output, and then the extra ones.
  [[nodiscard]] std::vector<ValueId> writes() const {
    std::vector<ValueId> ids{output};
    for (const auto& [field, id] : results) ids.push_back(id);
    return ids;
  }

  [[nodiscard]] double number(std::string_view field, double otherwise = 0) const {
    const auto found = numbers.find(field);
    return found == numbers.end() ? otherwise : found->second;
  }
};

struct Graph {
  std::string name;
  std::map<std::string, i64> dims;
  /// A run may use fewer rows of each activation whose first size is this.
  int batch = 1;
  std::vector<Value> values;
  std::vector<Layer> layers;
  std::vector<ValueId> inputs, weights, states, outputs;
  std::vector<std::shared_ptr<const CustomOp>> custom_ops;

  /// A layer's operands and their scales, as often as it names them.
  [[nodiscard]] std::vector<ValueId> reads(const Layer& layer) const {
    return with_scales(layer.operands(), values);
  }

  /// The rows that one item of the batch takes in a tensor; 0 if it has no batch dimension.
  [[nodiscard]] int rows_per_item(const TensorInfo& tensor) const {
    const bool batched = has_rows(tensor) && tensor.shape.front() == batch;
    return batched ? static_cast<int>(rows_of(tensor) / batch) : 0;
  }
};

constexpr i64 kMaxLayers = 100'000;

/// Reads and validates a JSON graph. `dims` replaces values of the graph's own.
Graph read_graph(std::string_view text, const std::map<std::string, i64>& dims);

}  // namespace mpk
