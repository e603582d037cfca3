#include "compiler/check/reference.h"

#include "tasks/common/numbers.h"

namespace mpk {
namespace {

class Values final : public Operands {
 public:
  Values(const Graph& graph, const DataSource& data) : graph_(graph), data_(data) {}

  const Doubles& doubles(ValueId value) override {
    const auto [entry, is_new] = live.try_emplace(value);
    if (is_new) entry->second = to_doubles(stored(value));
    return entry->second;
  }

  HostTensor stored(ValueId weight) override { return data_(graph_.values[weight]); }

  std::map<ValueId, Doubles> live;

 private:
  const Graph& graph_;
  const DataSource& data_;
};

}  // namespace

Doubles to_doubles(const HostTensor& tensor) {
  Doubles values(tensor.info.elements());
  for (i64 i = 0; i < std::ssize(values); ++i) {
    values[i] = get_element(tensor.info.dtype, tensor.data.get(), i);
  }
  return values;
}

std::map<ValueId, Doubles> evaluate(const Graph& graph, const DataSource& data,
                                    const std::vector<ValueId>& wanted) {
  std::vector<int> uses(graph.values.size());
  for (const ValueId id : wanted) ++uses[id];
  for (const Layer& layer : graph.layers) {
    for (const auto& [field, id] : layer.tensors) ++uses[id];
  }
  Values values(graph, data);
  for (const Layer& layer : graph.layers) {
    if (uses[layer.output] > 0)
      values.live[layer.output] = layer.op->reference(layer, graph, values);
    for (const auto& [field, id] : layer.tensors) {
      if (--uses[id] == 0) values.live.erase(id);
    }
  }
  for (const ValueId id : wanted) values.doubles(id);
  return std::move(values.live);
}

}  // namespace mpk
