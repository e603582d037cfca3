// Work is a fused operation before it is cut into tasks. Each task type has one kind.
#pragma once

#include <memory>
#include <span>

#include "compiler/graph/graph.h"

namespace mpk {

class TableBuilder;

class Work {
 public:
  virtual ~Work() = default;

  /// The activations that it reads, besides the residual and their scales.
  [[nodiscard]] virtual std::vector<ValueId> reads() const = 0;

  /// Such work runs even if nothing reads its result.
  [[nodiscard]] virtual bool changes_state() const { return false; }

  /// Independent works of one kind with the same non-empty key are tiled together, as one wave.
  [[nodiscard]] virtual std::vector<int> merge_key() const { return {}; }

  /// Adds the operations of a wave, whose first member this is.
  virtual void tile(std::span<const Work* const> wave, TableBuilder& builder) const = 0;

  std::string label;      ///< All the layers that it computes,
  std::string own_label;  ///< and the last of them.
  ValueId result = kNoValue;
  std::vector<ValueId> extra_results;  ///< Results that it writes besides.
  /// Added at the end, and read in f32 where its producer can write that: otherwise a deep
  /// residual stream would be rounded once for every layer.
  ValueId residual = kNoValue;
};

using Wave = std::vector<std::shared_ptr<const Work>>;

/// What ops lower themselves into. Absorbing earlier work means copying it; work whose result
/// nothing then reads is dropped afterwards.
class Lowering {
 public:
  explicit Lowering(const Graph& graph);

  [[nodiscard]] const Value& value(ValueId id) const { return values_[id]; }
  [[nodiscard]] int batch() const { return batch_; }
  ValueId add_value(const TensorInfo& info);

  /// The work whose `result` a value is, if it is of this kind.
  template <class Kind>
  [[nodiscard]] const Kind* producer(ValueId id) const {
    return dynamic_cast<const Kind*>(producers_[id]);
  }

  /// The same, but only if the value is read once, so that it need not be stored, and is all
  /// that the work computes.
  template <class Kind>
  [[nodiscard]] const Kind* absorbable(ValueId id) const {
    const Kind* work = producer<Kind>(id);
    return uses_[id] == 1 && work != nullptr && work->extra_results.empty() ? work : nullptr;
  }

  /// The work computes the layer's output, and each extra one that has no work yet.
  template <class Kind>
  void emit(const Layer& layer, Kind work) {
    work.extra_results.clear();
    for (const auto& [field, id] : layer.results) {
      if (producers_[id] == nullptr) work.extra_results.push_back(id);
    }
    emit(layer.label, layer.output, std::make_shared<Kind>(std::move(work)));
  }
  void emit(const std::string& label, ValueId result, std::shared_ptr<Work> work);

  [[nodiscard]] const std::vector<Value>& values() const { return values_; }
  [[nodiscard]] const std::vector<std::shared_ptr<const Work>>& works() const { return works_; }

 private:
  int batch_;
  std::vector<Value> values_;  ///< The graph's, then those that lowering added.
  std::vector<int> uses_;
  std::vector<const Work*> producers_;
  std::vector<std::shared_ptr<const Work>> works_;
};

}  // namespace mpk
