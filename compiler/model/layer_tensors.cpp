#include "compiler/model/layer_tensors.h"

#include <algorithm>
#include <map>
#include <set>

#include "compiler/graph/dims.h"
#include "runtime/io/fail.h"

namespace mpk {
namespace {

/// For each text in a field, the passes of the repeat in which a layer that runs has it.
using PassesByName = std::map<std::string, std::set<i64>>;

PassesByName find_uses(const Json& layers, Dims dims) {
  PassesByName uses;
  const auto note = [&](const Json& layer) {
    if (!dims.allow(as_object(layer, "a layer"))) return;
    for (const Json& field : layer.flatten()) {
      if (field.is_string()) uses[field].insert(dims.index.value_or(0));
    }
  };
  for (const Json& layer : layers) {
    dims.index.reset();
    if (!layer.contains("repeat")) {
      note(layer);
      continue;
    }
    const i64 passes = dims.size(layer["repeat"], "\"repeat\"");
    for (i64 pass = 0; pass < passes; ++pass) {
      dims.index = pass;
      for (const Json& inner : layer["layers"]) note(inner);
    }
  }
  return uses;
}

bool names_a_list(const Json& size, const Json& dims) {
  const std::string text = size.is_string() ? size.get<std::string>() : "";
  for (size_t begin = 0, end = 0; begin < text.size(); begin = end + 1) {
    end = std::min(text.find_first_of("*/ ", begin), text.size());
    if (dims.value(text.substr(begin, end - begin), Json()).is_array()) return true;
  }
  return false;
}

}  // namespace

std::string name_in_layer(std::string name, i64 layer) {
  for (size_t at = name.find("{i}"); at != std::string::npos; at = name.find("{i}", at))
    name.replace(at, 3, std::to_string(layer));
  return name;
}

std::string pattern_of(const std::string& name, const Json& weights, i64 layers) {
  for (size_t at = name.find('.'); at != std::string::npos; at = name.find('.', at + 1)) {
    const i64 index = std::strtol(name.c_str() + at + 1, nullptr, 10);
    const std::string part = fmt::format(".{}.", index);
    if (index < 0 || index >= layers || name.compare(at, part.size(), part) != 0) continue;
    std::string pattern = std::string(name).replace(at, part.size(), ".{i}.");
    if (weights.contains(pattern)) return pattern;
  }
  return name;
}

void declare_layer_tensors(Json& graph) {
  Dims dims(graph["dims"], {});
  dims.count_layers(graph["layers"], "layers");
  PassesByName uses = find_uses(graph["layers"], dims);
  const auto varies = [&](const Json& size) { return names_a_list(size, graph["dims"]); };
  for (const std::string section : {"weights", "state"}) {
    Json declared = Json::object();
    for (const auto& [name, tensor] : graph[section].items()) {
      const Json shape = get(as_object(tensor, "tensor " + quote(name)), "shape");
      if (std::ranges::none_of(shape, varies)) {
        if (section == "weights" || !uses[name].empty()) declared[name] = tensor;
        continue;
      }
      for (const i64 layer : uses[name]) {
        dims.index = layer;
        Json own = tensor;
        for (Json& size : own["shape"]) {
          if (varies(size)) size = dims.size(size, "a size");
        }
        if (*declared.emplace(name_in_layer(name, layer), own).first != own)
          fail("the layers that share tensor {} give it different shapes", quote(name));
      }
    }
    graph[section] = std::move(declared);
  }
}

}  // namespace mpk
