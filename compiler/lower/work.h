// Work is a fused operation before it is cut into tasks. Each task type has one kind.
#pragma once

#include <memory>
#include <set>
#include <span>

#include "compiler/graph/graph.h"
#include "compiler/lower/machine.h"
#include "compiler/lower/mapping.h"

namespace mpk {

class TableBuilder;

/// Those of the ids that are not kNoValue.
inline std::vector<ValueId> present(std::vector<ValueId> ids) {
  std::erase(ids, kNoValue);
  return ids;
}

class Work {
 public:
  virtual ~Work() = default;

  /// The activations that it reads, besides the residual and their scales.
  [[nodiscard]] virtual std::vector<ValueId> reads() const = 0;

  /// Those, with the residual and the scales.
  [[nodiscard]] std::vector<ValueId> all_reads(const std::vector<Value>& values) const;

  /// Those that it adds as a residual.
  [[nodiscard]] virtual std::vector<ValueId> added() const { return present({residual}); }
  /// Whether its tasks may take more scratch than `linear` leaves by itself.
  [[nodiscard]] virtual bool takes_scratch() const { return false; }

  /// Independent works of one kind with the same non-empty key are tiled together, as one wave.
  [[nodiscard]] virtual std::vector<int> merge_key() const { return {}; }

  /// The rows that share each of its weights or keys. With many, a wide worker may be faster.
  [[nodiscard]] virtual i64 sharing_rows(std::span<const Value> /*values*/) const { return 0; }
  /// A value that a wide worker reads faster if it lies as a weight does.
  [[nodiscard]] virtual ValueId packable_input(std::span<const Value> /*values*/) const {
    return kNoValue;
  }

  /// Its tasks that start sooner on a worker which has no share in their inputs.
  [[nodiscard]] virtual int eager_tasks(std::span<const Value> /*values*/) const { return 0; }

  /// Adds the operations of a wave, whose first member this is.
  virtual void tile(std::span<const Work* const> wave, TableBuilder& builder) const = 0;

  std::string label;      ///< All the layers that it computes,
  std::string own_label;  ///< and the last of them.
  ValueId result = kNoValue;
  std::vector<ValueId> extra_results;  ///< Results that it writes besides.
  /// The new versions of the state that it writes. With any, it runs even if nothing reads its
  /// result.
  std::vector<ValueId> updates;
  /// Added at the end, and read in f32 where its producer can write that: otherwise a deep
  /// residual stream would be rounded once for every layer.
  ValueId residual = kNoValue;
};

using Wave = std::vector<std::shared_ptr<const Work>>;

/// How a value follows from others.
struct Described {
  Mapping mapping;
  std::string label;  ///< The layers that the mapping covers.
};

/// What ops lower themselves into. Absorbing earlier work means copying it; work whose result
/// nothing then reads is dropped afterwards.
class Lowering {
 public:
  Lowering(const Graph& graph, const Machine& machine);

  [[nodiscard]] const Machine& machine() const { return machine_; }
  /// Whether the work is for a wide worker.
  [[nodiscard]] bool wide() const { return machine_.wide; }
  [[nodiscard]] const Value& value(ValueId id) const { return values_[id]; }
  ValueId add_value(const Value& value);

  /// The work whose `result` a value is, if it is of this kind and could still run here.
  template <class Kind>
  [[nodiscard]] const Kind* producer(ValueId id) const {
    const auto* work = dynamic_cast<const Kind*>(producers_[id]);
    return work == nullptr || reads_old_state(*work) ? nullptr : work;
  }

  /// The same, but only if the value is read once, so that it need not be stored, and is all
  /// that the work computes.
  template <class Kind>
  [[nodiscard]] const Kind* absorbable(ValueId id) const {
    const Kind* work = producer<Kind>(id);
    return uses_[id] == 1 && work != nullptr && work->extra_results.empty() ? work : nullptr;
  }

  [[nodiscard]] int readers(ValueId id) const { return uses_[id]; }
  [[nodiscard]] bool is_read_once(ValueId id) const { return uses_[id] <= 1; }
  [[nodiscard]] bool is_output(ValueId id) const { return outputs_.contains(id); }
  /// The longest chain of works that ends in a value.
  [[nodiscard]] int depth(ValueId id) const { return depths_.contains(id) ? depths_.at(id) : 0; }

  /// Lets later work compute a value, which has its work by now, in place of reading it.
  void describe(ValueId id, const Mapping& mapping);
  /// Null unless the value has been described, and could still be computed here.
  [[nodiscard]] const Described* described(ValueId id) const;

  /// The work computes the layer's output, and each extra one that has no work yet.
  template <class Kind>
  void emit(const Layer& layer, Kind work) {
    work.extra_results.clear();
    for (const auto& [field, id] : layer.results) {
      if (producers_[id] == nullptr) work.extra_results.push_back(id);
    }
    for (const auto& [field, id] : layer.updates) {
      work.updates.push_back(id);
      overwritten_.insert(values_[id].previous);
    }
    emit(layer.label, layer.output, std::make_shared<Kind>(std::move(work)));
  }
  void emit(const std::string& label, ValueId result, std::shared_ptr<Work> work);

  [[nodiscard]] const std::vector<Value>& values() const { return values_; }
  [[nodiscard]] const std::vector<std::shared_ptr<const Work>>& works() const { return works_; }

 private:
  [[nodiscard]] bool reads_old_state(const Work& work) const;

  Machine machine_;
  std::map<ValueId, int> depths_;
  std::map<ValueId, Described> described_;
  std::vector<Value> values_;  ///< The graph's, then those that lowering added.
  std::vector<int> uses_;
  std::set<ValueId> outputs_;
  std::set<ValueId> overwritten_;  ///< Versions of state.
  std::vector<const Work*> producers_;
  std::vector<std::shared_ptr<const Work>> works_;
};

}  // namespace mpk
