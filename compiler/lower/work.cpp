#include "compiler/lower/work.h"

namespace mpk {

Lowering::Lowering(const Graph& graph)
    : batch_(graph.batch),
      values_(graph.values),
      uses_(values_.size()),
      producers_(values_.size()) {
  for (const Layer& layer : graph.layers) {
    for (const ValueId id : graph.reads(layer)) ++uses_[id];
  }
  for (const ValueId output : graph.outputs) ++uses_[output];
}

ValueId Lowering::add_value(const TensorInfo& info) {
  values_.push_back({info});
  uses_.push_back(0);
  producers_.push_back(nullptr);
  return static_cast<ValueId>(values_.size()) - 1;
}

void Lowering::emit(const std::string& label, ValueId result, std::shared_ptr<Work> work) {
  work->label += work->label.empty() ? label : " + " + label;
  work->own_label = label;
  work->result = result;
  producers_[result] = work.get();
  works_.push_back(std::move(work));
}

}  // namespace mpk
