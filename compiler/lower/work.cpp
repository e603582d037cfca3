#include "compiler/lower/work.h"

#include <algorithm>

namespace mpk {

std::vector<ValueId> Work::all_reads(const std::vector<Value>& values) const {
  std::vector<ValueId> ids = reads();
  if (residual != kNoValue) ids.push_back(residual);
  return with_scales(std::move(ids), values);
}

Lowering::Lowering(const Graph& graph, const Machine& machine)
    : machine_(machine), values_(graph.values), uses_(values_.size()), producers_(values_.size()) {
  for (const Layer& layer : graph.layers) {
    for (const ValueId id : graph.reads(layer)) ++uses_[id];
  }
  for (const ValueId output : graph.outputs) ++uses_[*outputs_.insert(output).first];
}

ValueId Lowering::add_value(const Value& value) {
  values_.push_back(value);
  uses_.push_back(0);
  producers_.push_back(nullptr);
  return static_cast<ValueId>(values_.size()) - 1;
}

bool Lowering::reads_old_state(const Work& work) const {
  return std::ranges::any_of(work.all_reads(values_),
                             [&](ValueId id) { return overwritten_.contains(id); });
}

void Lowering::describe(ValueId id, const Mapping& mapping) {
  described_[id] = {mapping, producers_[id]->label};
}

const Described* Lowering::described(ValueId id) const {
  const auto found = described_.find(id);
  const auto is_gone = [&](ValueId read) { return overwritten_.contains(read); };
  if (found == described_.end() || std::ranges::any_of(found->second.mapping.reads(), is_gone))
    return nullptr;
  return &found->second;
}

void Lowering::emit(const std::string& label, ValueId result, std::shared_ptr<Work> work) {
  work->label += work->label.empty() ? label : " + " + label;
  work->own_label = label;
  work->result = result;
  producers_[result] = work.get();
  int before = 0;
  for (const ValueId id : work->all_reads(values_)) before = std::max(before, depth(id));
  depths_[result] = before + 1;
  for (const ValueId id : work->extra_results) depths_[id] = before + 1;
  works_.push_back(std::move(work));
}

}  // namespace mpk
