#include <cmath>
#include <optional>
#include <set>

#include "compiler/graph/fields.h"
#include "compiler/graph/graph.h"
#include "compiler/ops/op.h"
#include "runtime/io/fail.h"
#include "runtime/plan/plan_data.h"

namespace mpk {
namespace {

constexpr std::string_view kIndex = "{i}";

std::string replace_all(std::string text, std::string_view from, std::string_view to) {
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

class Reader {
 public:
  Graph read(const Json& root, const std::map<std::string, i64>& dims) && {
    as_object(root, "a graph");
    if (root.contains("version") && root["version"] != 1) {
      fail("the graph has format version {}, and this mpk reads version 1",
           as_positive_integer(root["version"], "\"version\""));
    }
    allow_keys(root, {"version", "name", "dims", "inputs", "weights", "layers", "outputs"});
    require(root, "version");
    graph_.name = root.contains("name") ? as_name(root["name"], "\"name\"") : "graph";
    read_dims(root.value("dims", Json::object()), dims);
    declare(as_object(require(root, "inputs"), "\"inputs\""), Value::input);
    if (root.contains("weights")) declare(as_object(root["weights"], "\"weights\""), Value::weight);
    choose_batch();
    const Json& layers = as_list(require(root, "layers"), "\"layers\"");
    count_layers(layers, "layers");
    read_layers(layers, "layers");
    read_outputs(as_list(require(root, "outputs"), "\"outputs\""));
    return std::move(graph_);
  }

 private:
  void read_dims(const Json& dims, const std::map<std::string, i64>& overrides) {
    for (const auto& [name, value] : as_object(dims, "\"dims\"").items()) {
      graph_.dims[as_name(name, "a dim's name")] = as_positive_integer(value, "dim " + quote(name));
    }
    for (const auto& [name, value] : overrides) {
      if (!graph_.dims.contains(name)) fail_unknown("dim", name, keys_of(graph_.dims));
      graph_.dims[name] = as_positive_integer(value, "dim " + quote(name));
    }
  }

  [[nodiscard]] i64 read_size(const Json& size, std::string_view what) const {
    if (!size.is_string()) return as_positive_integer(size, what);
    const auto found = graph_.dims.find(as_name(size, what));
    if (found == graph_.dims.end()) fail_unknown("dim", as_name(size, what), keys_of(graph_.dims));
    return found->second;
  }

  [[nodiscard]] Value read_tensor(const std::string& name, const Json& json,
                                  Value::Kind kind) const {
    allow_keys(as_object(json, "a tensor"), {"shape", "dtype", "std"});
    Value value{{as_name(name, "a tensor's name"), DType::bf16, {}}, kind};
    for (const Json& size : as_list(require(json, "shape"), "\"shape\"")) {
      value.shape.push_back(read_size(size, "a size"));
    }
    check_shape(value.shape);
    if (json.contains("dtype")) value.dtype = as_dtype(json["dtype"]);
    if (json.contains("std")) {
      value.spread = as_positive_number(json["std"], "\"std\"");
    } else if (kind == Value::weight && value.shape.size() > 1) {
      value.spread = 1 / std::sqrt(static_cast<double>(columns_of(value)));
    }
    return value;
  }

  void declare(const Json& tensors, Value::Kind kind) {
    for (const auto& entry : tensors.items()) {
      const std::string& name = entry.key();
      in_context(fmt::format("{} {}", kind == Value::input ? "input" : "weight", quote(name)), [&] {
        if (names_.contains(name)) fail("an input has the same name");
        if (name.find(kIndex) == std::string::npos) {
          define(read_tensor(name, entry.value(), kind));
        } else if (kind == Value::weight) {
          patterns_[name] = read_tensor(name, entry.value(), kind);
        } else {
          fail("only weights can be declared with {}", kIndex);
        }
      });
    }
  }

  ValueId define(Value value) {
    const auto id = static_cast<ValueId>(graph_.values.size());
    if (value.kind != Value::computed) {
      auto& list = value.kind == Value::input ? graph_.inputs : graph_.weights;
      value.index = static_cast<int>(list.size());
      list.push_back(id);
    }
    names_[value.name] = id;
    graph_.values.push_back(std::move(value));
    return id;
  }

  void choose_batch() {
    std::set<i64> sizes;
    for (const ValueId input : graph_.inputs) {
      const Shape& shape = graph_.values[input].shape;
      if (shape.size() > 1) sizes.insert(shape.front());
    }
    if (graph_.dims.contains("batch")) sizes = {graph_.dims["batch"]};
    if (sizes.size() == 1) graph_.batch = static_cast<int>(*sizes.begin());
  }

  /// Checks the repeats, and refuses too many layers before any is made.
  i64 count_layers(const Json& layers, const std::string& path) const {
    i64 count = 0;
    for (size_t i = 0; i < layers.size(); ++i) {
      const Json& layer = layers[i];
      const std::string here = fmt::format("{}[{}]", path, i);
      if (as_object(layer, here).contains("repeat") || layer.contains("layers")) {
        const i64 times = in_context(here, [&] {
          allow_keys(layer, {"repeat", "layers"});
          as_list(require(layer, "layers"), "\"layers\"");
          return read_size(require(layer, "repeat"), "\"repeat\"");
        });
        count += times * count_layers(layer["layers"], here + ".layers");
      } else {
        ++count;
      }
      if (count > kMaxLayers)
        fail("{}: the graph expands past the limit of {} layers", here, kMaxLayers);
    }
    return count;
  }

  void read_layers(const Json& layers, const std::string& path) {
    for (size_t i = 0; i < layers.size(); ++i) {
      const Json& layer = layers[i];
      const std::string here = fmt::format("{}[{}]", path, i);
      if (!layer.contains("repeat")) {
        read_layer(layer, index_ ? fmt::format("{} at i={}", here, *index_) : here);
        continue;
      }
      const std::optional<i64> outer = index_;
      for (i64 n = 0, times = read_size(layer["repeat"], "\"repeat\""); n < times; ++n) {
        index_ = n;
        read_layers(layer["layers"], here + ".layers");
      }
      index_ = outer;
    }
  }

  void read_layer(const Json& json, const std::string& place) {
    Layer layer;
    const std::string output = in_context(place, [&] {
      if (!json.contains("op")) allow_keys(json, all_layer_keys());
      layer.op = &find_op(as_name(require(json, "op"), "\"op\""));
      allow_keys(json, layer_keys(*layer.op));
      return expand(as_name(require(json, "output"), "\"output\""));
    });
    layer.label = fmt::format("{} ({} -> {})", place, layer.op->name, quote(output));
    in_context(layer.label, [&] {
      for (const Field& field : layer.op->fields) read_field(json, field, layer);
      Value result{layer.op->infer(layer, graph_)};
      check_shape(result.shape);
      result.name = output;
      if (json.contains("dtype")) result.dtype = as_dtype(json["dtype"]);
      layer.output = define(std::move(result));
    });
    graph_.layers.push_back(std::move(layer));
  }

  void read_field(const Json& json, const Field& field, Layer& layer) {
    if (field.optional && !json.contains(field.name)) return;
    const Json& given = require(json, field.name);
    if (field.kind == Field::number) {
      layer.numbers[field.name] = as_positive_number(given, quote(field.name));
      return;
    }
    const ValueId id = layer.tensors[field.name] = look_up(as_name(given, quote(field.name)));
    if (field.kind == Field::weight && graph_.values[id].kind != Value::weight) {
      fail("{} {} must be one of the graph's \"weights\", which are packed before a run",
           field.name, quote(graph_.values[id].name));
    }
  }

  [[nodiscard]] std::string expand(const std::string& name) const {
    if (index_) return replace_all(name, kIndex, std::to_string(*index_));
    if (name.find(kIndex) != std::string::npos) {
      fail("{} has {} outside a repeat", quote(name), kIndex);
    }
    return name;
  }

  /// A weight declared with {i} comes into being when it is first read.
  ValueId look_up(const std::string& written) {
    const std::string name = expand(written);
    if (const auto found = names_.find(name); found != names_.end()) return found->second;
    auto pattern = patterns_.find(written);
    constexpr std::string_view kDigits = "0123456789";
    for (size_t at = name.find_first_of(kDigits);
         pattern == patterns_.end() && at != std::string::npos;) {
      const size_t end = name.find_first_not_of(kDigits, at);
      pattern = patterns_.find(std::string(name).replace(at, end - at, kIndex));
      at = name.find_first_of(kDigits, end);
    }
    if (pattern == patterns_.end()) {
      std::vector<std::string_view> known = keys_of(names_);
      for (const std::string_view declared : keys_of(patterns_)) known.push_back(declared);
      fail_unknown("tensor", written, known);
    }
    Value weight = pattern->second;
    weight.name = name;
    return define(std::move(weight));
  }

  void read_outputs(const Json& outputs) {
    if (outputs.size() + graph_.inputs.size() > kMaxBindings) {
      fail("the graph has more than the limit of {} inputs and outputs", kMaxBindings);
    }
    std::set<ValueId> seen;
    for (const Json& name : outputs) {
      in_context("outputs", [&] {
        graph_.outputs.push_back(look_up(as_name(name, "an output")));
        if (!seen.insert(graph_.outputs.back()).second) {
          fail("{} is listed twice", quote(name.get<std::string>()));
        }
      });
    }
  }

  Graph graph_;
  std::map<std::string, ValueId> names_;   ///< The latest value of each.
  std::map<std::string, Value> patterns_;  ///< Weights whose names have {i}.
  std::optional<i64> index_;               ///< Of the innermost repeat.
};

}  // namespace

Graph read_graph(std::string_view text, const std::map<std::string, i64>& dims) {
  if (text.size() > kMaxJsonBytes) {
    fail("the graph is larger than the limit of {} MiB", kMaxJsonBytes >> 20);
  }
  return Reader().read(parse_json(text), dims);
}

}  // namespace mpk
