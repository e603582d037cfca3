#include "compiler/check/reference.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "tasks/formats/numbers.h"

namespace mpk {
namespace {

/// The most that rounding to bf16 changes a value by, relative to it.
constexpr double kJitter = 0x1p-8;

class Values final : public Operands {
 public:
  Values(const Graph& graph, const DataSource& data, std::optional<u64> jitter_seed)
      : graph_(graph), data_(data), jitter_seed_(jitter_seed) {}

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
    if (overlay.contains(value)) return overlay.at(value);
    const auto [entry, is_new] = live.try_emplace(value);
    if (is_new) entry->second = widened(value, stored(value));
    return entry->second;
  }

  [[nodiscard]] Doubles widened(ValueId id, const HostTensor& tensor) const {
    Doubles values = to_doubles(tensor);
    if (!jitter_seed_ || tensor.info.dtype == DType::i32) return values;
    const u64 stream = random_bits(*jitter_seed_, id);
    for (size_t i = 0; i < values.size(); ++i)
      values[i] *= random_bits(stream, i) % 2 == 0 ? 1 + kJitter : 1 - kJitter;
    return values;
  }

  HostTensor stored(ValueId weight) override { return data_(graph_.values[weight]); }

  void give(ValueId result, Doubles values) override { live[result] = std::move(values); }

  ScaledTensor scaled(ValueId weight) override {
    ScaledTensor tensor(stored(weight));
    const Value& value = graph_.values[weight];
    for (const ValueId scales : scales_of(value)) tensor.scale_by(stored(scales));
    if (value.zero_points != kNoValue) tensor.shift_by(stored(value.zero_points));
    if (value.order != kNoValue) tensor.arrange_by(stored(value.order));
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
  ValueMap overlay;   ///< What the layer at hand reads in place of `live`.

 private:
  const Graph& graph_;
  const DataSource& data_;
  std::optional<u64> jitter_seed_;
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

Reference::Reference(const Graph& graph, const DataSource& data, const Observed& observed)
    : graph_(graph), data_(data), observed_(observed), producers_(graph.values.size()) {
  for (const Layer& layer : graph.layers) {
    for (const ValueId id : layer.writes()) producers_[id] = &layer;
    for (const auto& [field, id] : layer.updates) producers_[id] = &layer;
  }
}

Evaluation Reference::evaluate(const std::vector<ValueId>& wanted, Start start,
                               std::optional<u64> jitter_seed) const {
  const auto is_discrete_layer = [&](const Layer& layer) {
    return is_discrete(graph_.values[layer.output].dtype);
  };
  const auto takes_observed = [&](const Layer& layer, ValueId id) {
    return (start == Start::own_operands || is_discrete_layer(layer)) &&
           producers_[id] != nullptr && observed_.contains(id);
  };

  Evaluation result;
  std::set<const Layer*> layers;  // In the graph's order.
  std::map<ValueId, int> uses;
  for (std::vector<ValueId> needed = wanted; !needed.empty();) {
    const Layer* layer = producers_.at(needed.back());
    ++uses[needed.back()];
    needed.pop_back();
    if (layer == nullptr || !layers.insert(layer).second) continue;
    for (const ValueId id : graph_.reads(*layer)) {
      if (takes_observed(*layer, id)) {
        result.read_observed |= !is_discrete_layer(*layer);
      } else {
        needed.push_back(id);
      }
    }
  }

  Values values(graph_, data_, jitter_seed);
  for (const Layer* layer : layers) {
    const std::vector<ValueId> reads = graph_.reads(*layer);
    for (const ValueId id : reads) {
      if (takes_observed(*layer, id)) values.overlay[id] = values.widened(id, observed_.at(id));
    }
    values.live[layer->output] = layer->op->reference(*layer, graph_, values);
    values.pass_on_untouched(*layer);
    for (const ValueId id : reads) {
      if (!values.overlay.contains(id) && --uses[id] == 0) values.live.erase(id);
    }
    values.products.clear();
    values.overlay.clear();
  }
  for (const ValueId id : wanted) values.unscaled(id);
  result.values = std::move(values.live);
  return result;
}

ValueMap evaluate(const Graph& graph, const DataSource& data, const std::vector<ValueId>& wanted) {
  const Observed nothing;
  return Reference(graph, data, nothing).evaluate(wanted, Start::inputs).values;
}

}  // namespace mpk
