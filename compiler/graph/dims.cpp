#include "compiler/graph/dims.h"

#include <cmath>

#include "compiler/graph/graph.h"
#include "runtime/io/fail.h"
#include "runtime/io/tensor.h"

namespace mpk {

Dims::Dims(const Json& dims, const std::map<std::string, i64>& overrides) {
  for (const auto& [name, value] : as_object(dims, "\"dims\"").items()) {
    values_[as_name(name, "a dim's name")] = value;
  }
  for (const auto& [name, value] : overrides) {
    if (!values_.contains(name)) fail_unknown("dim", name, keys_of(values_));
    values_[name] = value;
  }
}

std::map<std::string, i64> Dims::integers() const {
  std::map<std::string, i64> whole;
  for (const auto& [name, value] : values_) {
    const double number = value.is_number() ? value.get<double>() : 0.5;
    if (number == std::floor(number) && std::abs(number) < 0x1p63) whole[name] = value.get<i64>();
  }
  return whole;
}

const Json& Dims::at(const std::string& name) const {
  const auto found = values_.find(name);
  if (found == values_.end()) fail_unknown("dim", name, keys_of(values_));
  const Json& value = found->second;
  if (!value.is_array()) return value;
  if (!index || *index >= std::ssize(value)) {
    fail(
        "dim {} is a list of {}, so only the fields of an op can use it, in a repeat of at most as "
        "many",
        quote(name), value.size());
  }
  return value[*index];
}

const Json& Dims::resolve(const Json& value, std::string_view what) const {
  return value.is_string() ? at(as_name(value, what)) : value;
}

bool Dims::is_unset(const Json& value) const {
  return value.is_string() && values_.contains(value) && at(value).is_null();
}

i64 Dims::size(const Json& value, std::string_view what) const {
  if (!value.is_string()) return as_positive_integer(value, what);
  const std::string& text = as_name(value, what);
  if (values_.contains(text)) return as_positive_integer(at(text), "dim " + quote(text));
  i64 result = 1;
  for (size_t begin = 0, end = 0; begin <= text.size(); begin = end + 1) {
    end = std::min(text.find_first_of("*/", begin), text.size());
    std::string term = text.substr(begin, end - begin);
    term.erase(term.find_last_not_of(' ') + 1).erase(0, term.find_first_not_of(' '));
    const Json number = Json::parse(term, nullptr, false);
    const i64 factor = number.is_number() ? as_positive_integer(number, what)
                                          : as_positive_integer(at(term), "dim " + quote(term));
    result = begin > 0 && text[begin - 1] == '/' ? ceil_div(result, factor) : result * factor;
    if (result > kMaxSize)
      fail("{} is {}, which is past the limit of {}", what, quote(text), kMaxSize);
  }
  return result;
}

i64 Dims::size_or_zero(const Json& value, std::string_view what) const {
  const bool is_dim = value.is_string() && has(value);
  return (is_dim ? at(value) : value) == 0 ? 0 : size(value, what);
}

double Dims::number(const std::string& name) const {
  const Json& value = at(name);
  if (value.is_boolean()) return value.get<bool>() ? 1 : 0;
  return as_number(value, "dim " + quote(name));
}

bool Dims::allow(const Json& object) const {
  const auto holds = [&](const char* key) {
    return as_flag(resolve(object[key], quote(key)), quote(key));
  };
  return (!object.contains("if") || holds("if")) &&
         (!object.contains("unless") || !holds("unless"));
}

i64 Dims::count_layers(const Json& layers, const std::string& path) const {
  i64 count = 0;
  for (size_t i = 0; i < layers.size(); ++i) {
    const Json& layer = layers[i];
    const std::string here = fmt::format("{}[{}]", path, i);
    if (as_object(layer, here).contains("repeat") || layer.contains("layers")) {
      const i64 times = in_context(here, [&] {
        allow_keys(layer, {"repeat", "layers"});
        as_list(require(layer, "layers"), "\"layers\"");
        return size(require(layer, "repeat"), "\"repeat\"");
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

}  // namespace mpk
