#include "compiler/check/reference.h"

#include <algorithm>

#include "tasks/common/numbers.h"

namespace mpk {
namespace {

class Values final : public Operands {
 public:
  Values(const Graph& graph, const DataSource& data) : graph_(graph), data_(data) {}

  const Doubles& doubles(ValueId value) override {
    if (overlay != nullptr && overlay->contains(value)) return overlay->at(value);
    const auto [entry, is_new] = live.try_emplace(value);
    if (is_new) entry->second = to_doubles(stored(value));
    return entry->second;
  }

  HostTensor stored(ValueId weight) override { return data_(graph_.values[weight]); }

  void give(ValueId result, Doubles values) override { live[result] = std::move(values); }

  ValueMap live;
  const ValueMap* overlay = nullptr;

 private:
  const Graph& graph_;
  const DataSource& data_;
};

}  // namespace

Doubles to_doubles(const HostTensor& tensor) {
  Doubles values(tensor.info.elements());
  for (i64 i = 0; i < std::ssize(values); ++i) {
    values[i] = tensor.info.dtype == DType::i32
                    ? static_cast<double>(get_integer(&tensor.data[4 * i]))
                    : get_element(tensor.info.dtype, tensor.data.get(), i);
  }
  return values;
}

ValueMap evaluate(const Graph& graph, const DataSource& data, const std::vector<ValueId>& wanted,
                  const ValueMap& observed) {
  std::vector<int> uses(graph.values.size());
  for (const ValueId id : wanted) ++uses[id];
  for (const Layer& layer : graph.layers) {
    for (const ValueId id : graph.reads(layer)) ++uses[id];
  }
  Values values(graph, data);
  for (const Layer& layer : graph.layers) {
    values.overlay = graph.values[layer.output].dtype == DType::i32 ? &observed : nullptr;
    if (std::ranges::any_of(layer.writes(), [&](ValueId id) { return uses[id] > 0; }))
      values.live[layer.output] = layer.op->reference(layer, graph, values);
    for (const ValueId id : graph.reads(layer)) {
      if (--uses[id] == 0) values.live.erase(id);
    }
  }
  values.overlay = nullptr;
  for (const ValueId id : wanted) values.doubles(id);
  return std::move(values.live);
}

}  // namespace mpk
