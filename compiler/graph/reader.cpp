#include "compiler/graph/axes.h"
#include "compiler/graph/names.h"
#include "compiler/lower/formula_text.h"
#include "compiler/ops/custom.h"
#include "runtime/io/fail.h"
#include "runtime/plan/plan_data.h"
#include "tasks/task_type.h"

namespace mpk {
namespace {

class Reader {
 public:
  Reader(const Json& root, const std::map<std::string, i64>& dims)
      : root_(root),
        dims_(root.value("dims", Json::object()), dims),
        axes_(axis_names(root)),
        names_(graph_, dims_, root.contains("dtype") ? as_dtype(root["dtype"]) : DType::bf16,
               axes_) {}

  Graph read() && {
    graph_.name = root_.contains("name") ? as_name(root_["name"], "\"name\"") : "graph";
    graph_.dims = dims_.integers();
    names_.declare(as_object(require(root_, "inputs"), "\"inputs\""), Value::input);
    for (const auto& [key, kind] : {std::pair{"weights", Value::weight}, {"state", Value::state}}) {
      if (root_.contains(key)) names_.declare(as_object(root_[key], quote(key)), kind);
    }
    names_.link_declared();
    choose_axes(axes_, dims_, graph_);
    if (root_.contains("ops")) read_ops(as_object(root_["ops"], "\"ops\""));
    const Json& layers = as_list(require(root_, "layers"), "\"layers\"");
    dims_.count_layers(layers, "layers");
    read_layers(layers, "layers");
    // A graph with state has an effect without any output.
    const Json& outputs = require(root_, "outputs");
    if (!writes_state_ || outputs != Json::array()) read_outputs(as_list(outputs, "\"outputs\""));
    if (graph_.outputs.size() + graph_.inputs.size() > kMaxBindings) {
      fail("the graph has more than the limit of {} inputs and outputs", kMaxBindings);
    }
    if (root_.contains("while")) in_context("\"while\"", [&] { read_loop_flag(root_["while"]); });
    return std::move(graph_);
  }

 private:
  void read_ops(const Json& ops) {
    if (ops.size() > kMaxCustomOps)
      fail("the graph has more than the limit of {} ops of its own", kMaxCustomOps);
    for (const auto& entry : ops.items()) {
      in_context("op " + quote(entry.key()), [&] {
        graph_.custom_ops.push_back(std::make_shared<CustomOp>(
            static_cast<int>(graph_.custom_ops.size()), entry.key(), entry.value(), dims_));
      });
    }
  }

  void read_layers(const Json& layers, const std::string& path) {
    const std::optional<i64> outer = dims_.index;
    for (size_t i = 0; i < layers.size(); ++i) {
      const Json& layer = layers[i];
      const std::string here = fmt::format("{}[{}]", path, i);
      if (!outer) entry_ = static_cast<int>(i);
      if (!layer.contains("repeat")) {
        read_layer(layer, outer ? fmt::format("{} at i={}", here, *outer) : here);
        continue;
      }
      for (i64 n = 0, times = dims_.size(layer["repeat"], "\"repeat\""); n < times; ++n) {
        dims_.index = n;
        read_layers(layer["layers"], here + ".layers");
      }
      dims_.index = outer;
    }
  }

  void read_layer(const Json& json, const std::string& place) {
    Layer layer{.entry = entry_};
    const std::string output = in_context(place, [&] {
      if (!json.contains("op")) allow_keys(json, all_layer_keys());
      layer.op = &find_op(as_name(require(json, "op"), "\"op\""), graph_);
      allow_keys(json, layer_keys(*layer.op));
      return names_.expand(as_name(require(json, "output"), "\"output\""));
    });
    layer.label = fmt::format("{} ({} -> {})", place, layer.op->name, quote(output));
    in_context(layer.label, [&] {
      if (!dims_.allow(json)) return;
      for (const Field& field : layer.op->fields) read_field(json, field, layer);
      Value result{layer.op->infer(layer, graph_)};
      check_size(result);
      result.name = output;
      if (json.contains("dtype")) {
        const DType type = as_dtype(json["dtype"]);
        if (type != result.dtype && !(is_float(type) && is_float(result.dtype)))
          fail("its output cannot be {}", to_string(type));
        result.dtype = type;
      }
      update_states(layer);
      if (layer.updates.contains("output")) {
        layer.output = layer.updates["output"];
        if (result.dtype != graph_.values[layer.output].dtype)
          fail("its output has the type of its state");
      } else {
        layer.output = names_.define(std::move(result));
      }
      inherit_axes(layer, layer.output, graph_);
      for (const Field& field : layer.op->fields) {
        if (field.kind == Field::result) read_result(json, field, layer);
      }
      for (const auto& [field, id] : layer.results) inherit_axes(layer, id, graph_);
      if (layer.op->annotate != nullptr) layer.op->annotate(layer, graph_);
      graph_.layers.push_back(layer);
    });
  }

  void update_states(Layer& layer) {
    for (const Field& field : layer.op->fields) {
      if (field.kind != Field::state || layer[field.name] == kNoValue) continue;
      const ValueId state = layer[field.name];
      if (std::ranges::count(layer.operands(), state) > 1)
        fail("it writes {} {}, and so cannot have it in another field too", field.name,
             quote(graph_.values[state].name));
      layer.updates[field.name] = names_.update(state);
      writes_state_ = true;
    }
  }

  void read_result(const Json& json, const Field& field, Layer& layer) {
    const std::optional<TensorInfo> info = layer.op->infer_result(field.name, layer, graph_);
    if (!info) {
      if (json.contains(field.name)) fail("it has no {} to name", quote(field.name));
      return;
    }
    Value result{*info};
    check_size(result);
    if (field.optional && !json.contains(field.name)) {
      result.name = fmt::format("{} of {}", field.name, graph_.values[layer.output].name);
      layer.results[field.name] = static_cast<ValueId>(graph_.values.size());
      graph_.values.push_back(std::move(result));
      return;
    }
    result.name = names_.expand(as_name(require(json, field.name), quote(field.name)));
    for (const ValueId other : layer.writes()) {
      if (graph_.values[other].name == result.name)
        fail("two of its outputs have the name {}", quote(result.name));
    }
    layer.results[field.name] = names_.define(std::move(result));
  }

  void read_field(const Json& json, const Field& field, Layer& layer) {
    if (field.kind == Field::result || (field.optional && !json.contains(field.name))) return;
    const Json& given = require(json, field.name);
    const std::string what = quote(field.name);
    if (field.is_tensor()) {
      if (!field.optional || !names_.is_left_out(as_name(given, what))) {
        layer.tensors[std::string(field.name)] = read_operand(as_name(given, what), field);
      }
    } else if (field.optional && dims_.is_unset(given)) {
      return;
    } else if (field.kind == Field::size) {
      layer.numbers[field.name] = static_cast<double>(dims_.size(given, what));
    } else if (field.kind == Field::index) {
      layer.numbers[field.name] = static_cast<double>(dims_.size_or_zero(given, what));
    } else if (field.kind == Field::integer) {
      const bool negative = given.is_number() && given < 0;
      layer.numbers[field.name] = static_cast<double>(
          negative ? -dims_.size(-given.get<double>(), what) : dims_.size_or_zero(given, what));
    } else if (field.kind == Field::sizes || field.kind == Field::indices) {
      for (const Json& entry : as_list(given, what)) {
        layer.lists[field.name].push_back(
            field.kind == Field::sizes ? dims_.size(entry, what) : dims_.size_or_zero(entry, what));
      }
    } else if (field.kind == Field::operands && given.is_array()) {
      for (size_t i = 0; i < as_list(given, what).size(); ++i)  // Their keys keep their order.
        layer.tensors[fmt::format("{:7}", i)] = read_operand(as_name(given[i], what), field);
    } else if (field.kind == Field::operands) {
      for (const auto& [name, tensor] : as_object(given, what).items()) {
        layer.tensors[as_name(name, "an input's name")] =
            read_operand(as_name(tensor, quote(name)), field);
      }
    } else if (field.kind == Field::formula) {
      read_formula(given, field, layer);
    } else if (field.kind == Field::number) {
      layer.numbers[field.name] = as_positive_number(dims_.resolve(given, what), what);
    } else if (field.kind == Field::real) {
      layer.numbers[field.name] = as_number(dims_.resolve(given, what), what);
    } else if (field.kind == Field::flag) {
      layer.numbers[field.name] = as_flag(dims_.resolve(given, what), what) ? 1 : 0;
    } else if (field.kind == Field::word) {
      layer.words[field.name] = as_name(given, what);
    } else {
      const Json& group = as_object(dims_.resolve(given, what), what);
      allow_keys(group, keys_of_fields(field.members));
      for (const Field& member : field.members) read_field(group, member, layer);
    }
  }

  /// A name that is not one of the layer's inputs is a dim.
  void read_formula(const Json& given, const Field& field, Layer& layer) const {
    if (!given.is_string()) fail("{} must be a text", quote(field.name));
    for (const std::string& name : names_in_formula(layer.words[field.name] = given)) {
      if (layer.tensors.contains(name) || (is_formula_constant(name) && !dims_.has(name))) continue;
      if (!dims_.has(name)) {
        std::vector<std::string_view> known = keys_of(layer.tensors);
        std::ranges::copy(dims_.names(), std::back_inserter(known));
        fail_unknown("input or dim", name, known);
      }
      layer.constants[name] = dims_.number(name);
    }
  }

  ValueId read_operand(const std::string& name, const Field& field) {
    const ValueId id = names_.look_up(name);
    Value& value = graph_.values[id];
    value.is_read = true;
    const std::string subject = fmt::format("{} {}", field.name, quote(value.name));
    if (field.kind == Field::weight && value.kind != Value::weight) {
      fail("{} must be one of the graph's \"weights\", which are packed before a run", subject);
    }
    if (field.kind == Field::input && value.kind != Value::input) {
      fail("{} must be one of the graph's \"inputs\"", subject);
    }
    if (field.kind == Field::state && value.kind != Value::state) {
      fail("{} must be part of the graph's \"state\"", subject);
    }
    if (value.dtype == DType::i32 && value.kind == Value::weight)
      fail("{} is a weight, which can be i32 only as the order of another", subject);
    if (value.dtype == DType::int4 && (field.kind != Field::weight || field.type != kFloatOrNarrow))
      fail("{} is int4, which only the weight of a linear or a grouped_linear can be", subject);
    if (value.kind == Value::state && is_narrow(value.dtype) && field.type != value.dtype)
      fail("{} is a narrow state, which can only be the kv_cache of attention", subject);
    if (field.type == (is_narrow(value.dtype) ? kFloatOrNarrow : kAnyType)) return id;
    const bool any_float = field.type <= kAbsent;
    if (any_float ? !is_float(value.dtype) : value.dtype != field.type) {
      fail("{} is {}, but must be {}", subject, to_string(value.dtype),
           any_float ? "bf16, f16 or f32" : to_string(field.type));
    }
    return id;
  }

  void read_outputs(const Json& outputs) {
    std::set<ValueId> seen;
    for (const Json& name : outputs) {
      in_context("outputs", [&] {
        graph_.outputs.push_back(names_.look_up(as_name(name, "an output")));
        const Value& value = graph_.values[graph_.outputs.back()];
        if (!seen.insert(graph_.outputs.back()).second)
          fail("{} is listed twice", quote(value.name));
        if (value.kind != Value::computed && is_narrow(value.dtype)) {
          fail("{} is a narrow {}, which cannot be an output", quote(value.name),
               to_string(value.kind));
        }
        if (value.kind == Value::state ||
            (value.kind != Value::computed && !is_float(value.dtype))) {
          fail("{} is state or an integer input, which cannot be an output", quote(value.name));
        }
      });
    }
  }

  void read_loop_flag(const Json& name) {
    graph_.loop_flag = names_.look_up(as_name(name, "it"));
    const Value& flag = graph_.values[graph_.loop_flag];
    if (std::ranges::count(graph_.outputs, graph_.loop_flag) == 0 || flag.dtype != DType::i32 ||
        flag.elements() != 1)
      fail("{} must be an output that holds one i32", quote(flag.name));
  }

  const Json& root_;
  Graph graph_;
  Dims dims_;
  std::vector<std::string> axes_;
  Names names_;
  int entry_ = 0;
  bool writes_state_ = false;
};

}  // namespace

Graph read_graph(std::string_view text, const std::map<std::string, i64>& dims) {
  if (text.size() > kMaxJsonBytes) {
    fail("the graph is larger than the limit of {} MiB", kMaxJsonBytes >> 20);
  }
  const Json root = parse_json(text);
  as_object(root, "a graph");
  if (root.contains("version") && root["version"] != 1) {
    fail("the graph has format version {}, and this mpk reads version 1",
         as_positive_integer(root["version"], "\"version\""));
  }
  allow_keys(root, {"version", "name", "dtype", "dims", "axes", "ops", "inputs", "weights", "state",
                    "layers", "outputs", "while"});
  require(root, "version");
  return Reader(root, dims).read();
}

}  // namespace mpk
