#include "compiler/graph/names.h"

#include <cmath>

#include "compiler/graph/scales.h"
#include "runtime/io/fail.h"

namespace mpk {
namespace {

constexpr std::string_view kIndex = "{i}";

std::string replace_all(std::string text, std::string_view from, std::string_view to) {
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

}  // namespace

Value Names::read_tensor(const std::string& name, const Json& json, Value::Kind kind) const {
  Value value{{as_name(name, "a tensor's name"), dtype_, {}}, kind};
  for (const Json& size : as_list(require(json, "shape"), "\"shape\"")) {
    for (size_t axis = 0; axis < axes_.size(); ++axis) {
      if (size == axes_[axis]) value.axes[value.shape.size()] = static_cast<int>(axis);
    }
    value.shape.push_back(dims_.size(size, "a size"));
  }
  if (json.contains("dtype")) value.dtype = as_dtype(json["dtype"]);
  check_size(value);
  value.lossless = json.contains("lossless") && as_flag(json["lossless"], "\"lossless\"");
  if (value.lossless && kind != Value::weight) fail("only a weight can be packed losslessly");
  if (value.dtype == DType::int4 && kind != Value::weight) fail("only a weight can be int4");
  if (is_narrow(value.dtype) && value.dtype != DType::fp8_e4m3 && kind == Value::state) {
    fail("state cannot be {}", to_string(value.dtype));
  }
  if (json.contains("std")) {
    value.spread = as_positive_number(json["std"], "\"std\"");
  } else if (kind == Value::weight && value.shape.size() > 1) {
    value.spread = 1 / std::sqrt(static_cast<double>(columns_of(value)));
  }
  return value;
}

void Names::declare(const Json& tensors, Value::Kind kind) {
  for (const auto& entry : tensors.items()) {
    const std::string& name = entry.key();
    const Json& json = entry.value();
    in_context(fmt::format("{} {}", to_string(kind), quote(name)), [&] {
      allow_keys(as_object(json, "a tensor"),
                 {"shape", "dtype", "std", "scales", "tensor_scale", "zero_points", "order",
                  "row_starts", "lossless", "if", "unless"});
      if (latest_.contains(name) || patterns_.contains(name))
        fail("another tensor has the same name");
      if (!dims_.allow(json)) {
        left_out_.insert(name);
      } else if (name.find(kIndex) == std::string::npos) {
        define(read_tensor(name, json, kind));
      } else if (kind != Value::input) {
        patterns_[name] = read_tensor(name, json, kind);
      } else {
        fail("only weights and state can be declared with {}", kIndex);
      }
      declarations_[name] = &json;
    });
  }
}

void Names::link_declared() {
  for (const auto& [name, id] : declared_)
    link_scales(id, *declarations_.at(name), std::string(kIndex));
}

void Names::link_scales(ValueId id, const Json& json, const std::string& index) {
  const Value::Kind kind = graph_.values[id].kind;
  in_context(fmt::format("{} {}", to_string(kind), quote(graph_.values[id].name)), [&] {
    const auto find = [&](const char* key) {
      if (!json.contains(key)) return kNoValue;
      return in_context(quote(key),
                        [&] { return find_scale(kind, as_name(json[key], "it"), index); });
    };
    const ValueId scales = find("scales");
    attach_scales(graph_, id, scales, find("tensor_scale"));
    if (const ValueId zeros = find("zero_points"); zeros != kNoValue)
      attach_zero_points(graph_, id, zeros);
    if (const ValueId order = find("order"); order != kNoValue) attach_order(graph_, id, order);
    if (json.contains("row_starts")) link_row_starts(id, json["row_starts"]);
  });
}

void Names::link_row_starts(ValueId id, const Json& name) {
  const auto found = declared_.find(as_name(name, "\"row_starts\""));
  if (found == declared_.end()) fail_unknown("input", name.get<std::string>(), keys_of(declared_));
  Value& positions = graph_.values[id];
  const Value& starts = graph_.values[found->second];
  if (positions.dtype != DType::i32) fail("only positions, which are i32, can have row starts");
  if (starts.kind != Value::input || starts.dtype != DType::i32 ||
      starts.shape != positions.shape || found->second == id) {
    fail("its row starts {} must be another input of i32 {}", quote(starts.name),
         to_string(positions.shape));
  }
  positions.row_starts = found->second;
}

ValueId Names::find_scale(Value::Kind kind, const std::string& written, const std::string& index) {
  const auto declaration = declarations_.find(written);
  if (declaration == declarations_.end()) fail_unknown("tensor", written, keys_of(declarations_));
  if (!declared_.contains(written) && is_left_out(written)) return kNoValue;
  if (declaration->second->contains("scales") || declaration->second->contains("tensor_scale")) {
    fail("{} has scales of its own", quote(written));
  }
  const std::string name = replace_all(written, kIndex, index);
  if (name.find(kIndex) != std::string::npos) {
    fail("{} has {}, but the tensor that it scales has none", quote(written), kIndex);
  }
  if (!declared_.contains(name)) {
    Value tensor = patterns_.at(written);
    tensor.name = name;
    define(std::move(tensor));
  }
  const ValueId id = declared_.at(name);
  if (graph_.values[id].kind != kind)
    fail("{} is not also a graph {}", quote(name), to_string(kind));
  return id;
}

ValueId Names::define(Value value) {
  const auto id = static_cast<ValueId>(graph_.values.size());
  if (value.kind != Value::computed) {
    auto& list = value.kind == Value::input    ? graph_.inputs
                 : value.kind == Value::weight ? graph_.weights
                                               : graph_.states;
    value.index = static_cast<int>(list.size());
    list.push_back(id);
    declared_[value.name] = id;
  }
  latest_[value.name] = id;
  graph_.values.push_back(std::move(value));
  return id;
}

ValueId Names::update(ValueId state) {
  Value next = graph_.values[state];
  next.previous = state;
  next.is_read = false;
  const ValueId id = latest_[next.name] = static_cast<ValueId>(graph_.values.size());
  graph_.values.push_back(std::move(next));
  return id;
}

std::string Names::expand(const std::string& name) const {
  if (dims_.index) return replace_all(name, kIndex, std::to_string(*dims_.index));
  if (name.find(kIndex) != std::string::npos)
    fail("{} has {} outside a repeat", quote(name), kIndex);
  return name;
}

bool Names::is_left_out(const std::string& written) const {
  const std::string name = dims_.index ? expand(written) : written;
  return !latest_.contains(name) && !patterns_.contains(written) &&
         (left_out_.contains(written) || left_out_.contains(name));
}

ValueId Names::look_up(const std::string& written) {
  const std::string name = expand(written);
  if (const auto found = latest_.find(name); found != latest_.end()) return found->second;
  if (is_left_out(written))
    fail("tensor {} is left out by its \"if\" or \"unless\"", quote(written));
  auto pattern = patterns_.find(written);
  std::string index = std::to_string(dims_.index.value_or(0));
  constexpr std::string_view kDigits = "0123456789";
  for (size_t at = name.find_first_of(kDigits);
       pattern == patterns_.end() && at != std::string::npos;) {
    const size_t end = name.find_first_not_of(kDigits, at);
    pattern = patterns_.find(std::string(name).replace(at, end - at, kIndex));
    index = name.substr(at, end - at);
    at = name.find_first_of(kDigits, end);
  }
  if (pattern == patterns_.end()) {
    std::vector<std::string_view> known = keys_of(latest_);
    for (const std::string_view declared : keys_of(patterns_)) known.push_back(declared);
    fail_unknown("tensor", written, known);
  }
  Value tensor = pattern->second;
  tensor.name = name;
  const ValueId id = define(std::move(tensor));
  link_scales(id, *declarations_.at(pattern->first), index);
  return id;
}

}  // namespace mpk
