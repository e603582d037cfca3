#include "compiler/check/reference.h"

#include <algorithm>
#include <cmath>

#include "tasks/formats/numbers.h"

namespace mpk {
namespace {

class Values final : public Operands {
 public:
  Values(const Graph& graph, const DataSource& data) : graph_(graph), data_(data) {}

  const Doubles& doubles(ValueId id) override {
    const Value& value = graph_.values[id];
    if (value.scales == kNoValue && value.tensor_scale == kNoValue) return unscaled(id);
    if (products.contains(id)) return products.at(id);
    Doubles& product = products[id] = unscaled(id);
    for (const ValueId scales : scales_of(value)) {
      const ScaleIndex index(value.shape, graph_.values[scales].shape);
      const Doubles& factors = unscaled(scales);
      const i64 columns = columns_of(value);
      for (i64 i = 0; i < std::ssize(product); ++i) {
        product[i] *= factors[index.of(i / columns, i % columns)];
      }
    }
    return product;
  }

  const Doubles& unscaled(ValueId value) {
    if (overlay != nullptr && overlay->contains(value)) return overlay->at(value);
    const auto [entry, is_new] = live.try_emplace(value);
    if (is_new) entry->second = to_doubles(stored(value));
    return entry->second;
  }

  HostTensor stored(ValueId weight) override { return data_(graph_.values[weight]); }

  void give(ValueId result, Doubles values) override { live[result] = std::move(values); }

  ScaledTensor scaled(ValueId weight) override {
    ScaledTensor tensor(stored(weight));
    for (const ValueId scales : scales_of(graph_.values[weight])) tensor.scale_by(stored(scales));
    return tensor;
  }

  /// A conversion loses the mark of an untouched value, so the NaNs that follow from one get it
  /// back.
  void pass_on_untouched(const Layer& layer) {
    const auto has_untouched = [&](ValueId id) {
      return graph_.values[id].kind == Value::computed && live.contains(id) &&
             std::ranges::any_of(live.at(id), is_untouched);
    };
    if (std::ranges::none_of(layer.operands(), has_untouched)) return;
    for (const ValueId id : layer.writes()) {
      std::ranges::replace_if(
          live[id], [](double value) { return std::isnan(value); },
          std::bit_cast<double>(kUntouchedBits));
    }
  }

  ValueMap live;
  ValueMap products;  ///< Of codes and scales, for the layer at hand.
  const ValueMap* overlay = nullptr;

 private:
  const Graph& graph_;
  const DataSource& data_;
};

}  // namespace

Doubles to_doubles(const HostTensor& tensor) {
  Doubles values(tensor.info.elements());
  if (tensor.info.dtype == DType::i32) {
    for (i64 i = 0; i < std::ssize(values); ++i) values[i] = get_integer(&tensor.data[4 * i]);
    return values;
  }
  const ScaledTensor rows(tensor);
  const i64 columns = columns_of(tensor.info);
  for (i64 row = 0; row * columns < std::ssize(values); ++row) {
    rows.read(row, 0, std::span(values).subspan(row * columns, columns));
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
    values.overlay = is_discrete(graph.values[layer.output].dtype) ? &observed : nullptr;
    if (std::ranges::any_of(layer.writes(), [&](ValueId id) { return uses[id] > 0; })) {
      values.live[layer.output] = layer.op->reference(layer, graph, values);
      values.pass_on_untouched(layer);
    }
    values.products.clear();
    for (const ValueId id : graph.reads(layer)) {
      if (--uses[id] == 0) values.live.erase(id);
    }
  }
  values.overlay = nullptr;
  for (const ValueId id : wanted) values.unscaled(id);
  return std::move(values.live);
}

}  // namespace mpk
