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
constexpr int kNoAxis = -1;

struct Value : TensorInfo {
  enum Kind { input, weight, state, computed };
  Kind kind = computed;
  int index = 0;      ///< Among the graph's inputs, weights or states.
  double spread = 1;  ///< The standard deviation of its random data.
  /// Its random integers lie below this, so that the layers which read them can use them.
  std::optional<i64> bound;
  bool distinct = false;  ///< They also differ from each other, as far as the bound allows.
  bool ascending = false;
  /// Of row starts: the rows that they share out, and the most that random ones give a sequence.
  i64 shared_rows = 0, longest_run = 0;
  /// Which of its sizes are axes of the graph, and so may be cut short by a run.
  std::map<size_t, int> axes;
  ValueId row_starts = kNoValue;  ///< Of positions whose sequences are ragged.
  /// Each layer that writes a state makes a new version of it, in the same memory.
  ValueId previous = kNoValue;
  bool is_read = false;
  /// A narrow tensor stands for its codes times these two. See `scale_block`.
  ValueId scales = kNoValue;
  ValueId tensor_scale = kNoValue;
  ValueId zero_points = kNoValue;  ///< Of an int4 weight. They are subtracted from its codes.
  ValueId order = kNoValue;  ///< Of an int4 weight: the input's column that each of its own meets.
  bool lossless = false;     ///< A bf16 matrix may be packed in 12 bits a value.
  bool is_scale = false;     ///< Its random values are positive, and lie around `spread`.

  /// The axis that counts its rows, or kNoAxis.
  [[nodiscard]] int axis() const {
    const bool has_rows = shape.size() > 1 || dtype == DType::i32;
    return has_rows && axes.contains(0) ? axes.at(0) : kNoAxis;
  }
  /// Whether no earlier layer has written it, so that a task may read it ahead of its event.
  [[nodiscard]] bool is_settled() const { return kind != computed && previous == kNoValue; }

  void limit_to(i64 most) { bound = lesser(most, bound.value_or(most)); }
};

/// Those of `scales` and `tensor_scale` that it has.
inline std::vector<ValueId> scales_of(const Value& value) {
  std::vector<ValueId> ids{value.scales, value.tensor_scale};
  std::erase(ids, kNoValue);
  return ids;
}

/// These values, and then the scales and whatever else reading them takes.
inline std::vector<ValueId> with_scales(std::vector<ValueId> ids,
                                        const std::vector<Value>& values) {
  for (size_t i = 0, given = ids.size(); i < given; ++i) {
    for (const ValueId scale : scales_of(values[ids[i]])) ids.push_back(scale);
    const Value& value = values[ids[i]];
    for (const ValueId other : {value.zero_points, value.order, value.row_starts}) {
      if (other != kNoValue) ids.push_back(other);
    }
  }
  return ids;
}

inline std::string_view to_string(Value::Kind kind) {
  return kind == Value::input ? "input" : kind == Value::weight ? "weight" : "state";
}

/// The rows that one item of its axis takes; 0 if all its rows are always live.
inline int rows_per_item(const Value& value) {
  return value.axis() == kNoAxis ? 0 : static_cast<int>(rows_of(value) / value.shape.front());
}

/// The most rows of a tensor that one sequence can have. Without row starts, each has that many.
inline int sequence_rows(const TensorInfo& tensor, const Value& positions) {
  return static_cast<int>(rows_of(tensor) /
                          (positions.row_starts == kNoValue ? rows_of(positions) : 1));
}

struct Op;
class CustomOp;

struct Layer {
  const Op* op = nullptr;
  std::string label;                                    ///< Such as `layers[2] (linear -> "down")`.
  std::map<std::string, ValueId, std::less<>> tensors;  ///< By field, or by a formula's name.
  std::map<std::string_view, double> numbers;
  std::map<std::string_view, std::string> words;
  std::map<std::string_view, Shape> lists;
  std::map<std::string, double, std::less<>> constants;  ///< The dims that its formula names.
  ValueId output = kNoValue;
  std::map<std::string_view, ValueId> results;  ///< Extra outputs, by field.
  std::map<std::string_view, ValueId> updates;  ///< The new versions of its state, by field.
  int entry = 0;  ///< Its place in the graph's "layers", or that of its outermost repeat.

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
  /// The size of each axis. A run says how much of each is live. The first is the batch.
  std::vector<int> axes{1};
  /// The output that says whether a loop runs the graph again, or kNoValue.
  ValueId loop_flag = kNoValue;
  std::vector<Value> values;
  std::vector<Layer> layers;
  std::vector<ValueId> inputs, weights, states, outputs;
  std::vector<std::shared_ptr<const CustomOp>> custom_ops;

  /// A layer's operands and their scales, as often as it names them.
  [[nodiscard]] std::vector<ValueId> reads(const Layer& layer) const {
    return with_scales(layer.operands(), values);
  }

  [[nodiscard]] int batch() const { return axes.front(); }
};

constexpr i64 kMaxLayers = 100'000;

/// Reads and validates a JSON graph. `dims` replaces values of the graph's own.
Graph read_graph(std::string_view text, const std::map<std::string, i64>& dims);

}  // namespace mpk
