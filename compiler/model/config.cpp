#include "compiler/model/config.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "compiler/graph/fields.h"
#include "compiler/model/expression.h"
#include "compiler/model/layer_tensors.h"
#include "runtime/checkpoint/settings.h"
#include "runtime/io/fail.h"
#include "runtime/io/tensor.h"

namespace mpk {
namespace {

constexpr std::string_view kConfigPrefix = "config.";
constexpr i64 kMaxModelLayers = 4096;
constexpr size_t kMaxDimDepth = 16;

bool has_index(const Json& name) {
  return name.is_string() && name.get_ref<const std::string&>().find("{i}") != std::string::npos;
}

Json in_layer(const Json& name, i64 layer) {
  return name.is_string() ? Json(name_in_layer(name, layer)) : name;
}

/// The value of an expression in one layer.
struct Outcome {
  Json value;
  bool per_layer = false;      ///< Whether it read `i`, itself or through a dim.
  std::set<std::string> keys;  ///< The config's keys that it names and read.
};

/// Evaluates a family's expressions, and notes which of the config's keys they read.
class ConfigReader {
 public:
  ConfigReader(const Family& family, const Json& config, Json context)
      : family_(family),
        config_(effective_config(config, family.config_section, family.defaults)),
        context_(std::move(context)) {
    read_key("model_type");
    layers_ = as_positive_integer(dim("layers", 0).value, "dim \"layers\"");
    if (layers_ > kMaxModelLayers)
      fail("a model has at most {} layers, not {}", kMaxModelLayers, layers_);
  }

  /// A list with an entry for each layer, if they differ.
  Json value_of(const Json& source) {
    const Outcome first = evaluate(source, 0);
    Json values = Json::array({first.value});
    for (i64 layer = 1; first.per_layer && layer < layers_; ++layer)
      values.push_back(evaluate(source, layer).value);
    return std::ranges::count(values, first.value) == std::ssize(values) ? first.value : values;
  }

  void refuse(const std::string& what, const Json& condition) {
    for (i64 layer = 0; layer < layers_; ++layer) {
      const Outcome outcome = evaluate(condition, layer);
      if (is_true(outcome.value)) fail("{} is not supported{}", what, show(outcome.keys));
      if (!outcome.per_layer) return;
    }
  }

  /// A rule whose pattern has {i} stands for one in each layer, and a split's name with {i} for a
  /// part in each.
  void add_rule(Json rule, Json& rules) {
    const Json condition = get(as_object(rule, "a tensor rule"), "if", true);
    rule.erase("if");
    if (rule.contains("rows")) {
      for (Json& rows : rule["rows"]) rows = as_positive_integer(value_of(rows), "\"rows\"");
    }
    if (const Json to = get(rule, "to"); rule.contains("split") && has_index(to)) {
      rule["to"] = Json::array();
      for (i64 layer = 0; layer < layers_; ++layer) rule["to"].push_back(in_layer(to, layer));
    }
    const i64 copies = std::ranges::any_of(rule, has_index) ? layers_ : 1;
    for (i64 layer = 0; layer < copies; ++layer) {
      if (!is_true(evaluate(condition, layer).value)) continue;
      for (Json& text : rules.emplace_back(rule)) text = in_layer(text, layer);
    }
  }

  [[nodiscard]] const Json& keys_read() const { return keys_read_; }

 private:
  Outcome evaluate(const Json& source, i64 layer) {
    if (!source.is_string()) return {source};
    Outcome outcome;
    const auto look_up = [&](const std::string& name) -> Json {
      if (name.starts_with(kConfigPrefix))
        return read_key(*outcome.keys.insert(name.substr(kConfigPrefix.size())).first);
      if (name == "context") return context_;
      const Outcome found = name == "i" ? Outcome{layer, true} : dim(name, layer);
      outcome.per_layer = outcome.per_layer || found.per_layer;
      return found.value;
    };
    outcome.value = evaluate_expression(source.get_ref<const std::string&>(), look_up);
    return outcome;
  }

  Outcome dim(const std::string& name, i64 layer) {
    if (const auto found = latest_.find(name); found != latest_.end()) {
      const auto& [its_layer, outcome] = found->second;
      if (its_layer == layer || !outcome.per_layer) return outcome;
    }
    if (!family_.dims.contains(name))
      fail_unknown("dim", name, keys_of(family_.dims.get_ref<const Json::object_t&>()));
    if (!pending_.insert(name).second) fail("dim {} depends on itself", quote(name));
    if (pending_.size() > kMaxDimDepth)
      fail("dims depend on each other past the limit of {} levels", kMaxDimDepth);
    Outcome outcome = evaluate(family_.dims[name], layer);
    pending_.erase(name);
    latest_[name] = {layer, outcome};
    return outcome;
  }

  Json read_key(const std::string& key) { return keys_read_[key] = config_.value(key, Json()); }

  [[nodiscard]] std::string show(const std::set<std::string>& keys) const {
    std::string text;
    for (const std::string& key : keys) {
      text += fmt::format("{} {} is {}", text.empty() ? ":" : ",", quote(key),
                          to_text(keys_read_[key]).substr(0, 100));
    }
    return text;
  }

  const Family& family_;
  Json config_;
  Json context_;
  Json keys_read_;
  i64 layers_ = 1;
  std::map<std::string, std::pair<i64, Outcome>> latest_;  ///< Of each dim, with its layer.
  std::set<std::string> pending_;                          ///< The dims being evaluated.
};

}  // namespace

ModelConfig read_config(const Family& family, const Json& config, const Json& context) {
  ConfigReader reader(family, config, context);
  for (const auto& [what, condition] : family.refuse.items()) reader.refuse(what, condition);
  ModelConfig model{.tensors = Json::array()};
  for (const auto& entry : family.dims.items()) {
    model.dims[entry.key()] =
        in_context("dim " + quote(entry.key()), [&] { return reader.value_of(entry.value()); });
  }
  const double limit =
      as_positive_number(get(model.dims, "context_limit"), "dim \"context_limit\"");
  model.context = static_cast<i64>(std::min<double>(limit, kMaxSize));
  for (const Json& rule : family.tensors) reader.add_rule(rule, model.tensors);
  model.shared = reader.keys_read();
  for (const Json& key : family.shape_keys) model.shared.erase(as_name(key, "a shape key"));
  return model;
}

}  // namespace mpk
