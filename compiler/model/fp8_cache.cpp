#include "compiler/model/fp8_cache.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "compiler/graph/dims.h"
#include "compiler/model/layer_tensors.h"
#include "runtime/checkpoint/folder.h"
#include "runtime/io/fail.h"
#include "tasks/formats/numbers.h"

namespace mpk {
namespace {

/// Where each head has its own scale, the largest serves all, since it clips nothing.
float largest_cache_scale(const HostTensor& tensor) {
  const TensorInfo& info = tensor.info;
  if (!is_float(info.dtype)) fail("tensor {} is {}", quote(info.name), to_string(info.dtype));
  float largest = 0;
  for (i64 i = 0; i < static_cast<i64>(info.elements()); ++i) {
    const float scale = get_element(info.dtype, tensor.data.get(), i);
    if (!std::isnormal(scale) || scale < 0)
      fail("tensor {} holds {}, but a scale must be positive", quote(info.name), scale);
    largest = std::max(largest, scale);
  }
  return largest;
}

/// For each layer, the scale whose name has this ending, such as self_attn.k_scale or ModelOpt's
/// self_attn.k_proj.k_scale. Older checkpoints have one kv_scale for both.
std::vector<float> stored_cache_scales(const TensorFiles& files, const LoadSettings& settings,
                                       std::string_view ending, i64 layers) {
  std::vector<float> scales(layers, 1);
  for (const auto& [stored, file] : files) {
    if (!stored.ends_with(ending) && !stored.ends_with(".kv_scale")) continue;
    const std::string name = settings.name_of(stored).value_or("");
    for (i64 layer = 0; layer < layers; ++layer) {
      if (name.find(fmt::format(".{}.", layer)) != std::string::npos)
        scales[layer] = largest_cache_scale(file->tensor(stored));
    }
  }
  return scales;
}

/// For each pass of the repeat, the latest one that wrote the cache which it reads.
std::vector<i64> cache_writers(const std::vector<Json*>& attentions, const Json& graph) {
  Dims dims(graph["dims"], {});
  std::map<std::string, i64> latest;
  std::vector<i64> writers(graph["dims"]["layers"].get<size_t>());
  for (i64 pass = 0; pass < std::ssize(writers); ++pass) {
    dims.index = writers[pass] = pass;
    for (const Json* layer : attentions) {
      if (!dims.allow(*layer)) continue;
      i64& writer = latest[name_in_layer(layer->at("key_cache"), pass)];
      if (layer->contains("key")) writer = pass;
      writers[pass] = writer;
    }
  }
  return writers;
}

/// Each name that a state with {i} may have been declared under.
std::set<std::string> declared_names(const std::string& name, i64 layers) {
  std::set names{name};
  for (i64 layer = 0; layer < layers; ++layer) names.insert(name_in_layer(name, layer));
  return names;
}

/// The state of the keys takes in the values too.
void join_caches(Json& layer, i64 layers, Json& state) {
  for (const std::string& name : declared_names(layer["value_cache"], layers)) state.erase(name);
  for (const std::string& name : declared_names(layer["key_cache"], layers)) {
    if (!state.contains(name) || get(state[name], "dtype") == "fp8_e4m3") continue;
    Json& columns = state[name]["shape"].back();
    columns = (columns.is_string() ? columns.get<std::string>() : columns.dump()) + "*2";
    state[name]["dtype"] = "fp8_e4m3";
  }
  layer["kv_cache"] = Json(layer["key_cache"]);
  for (const char* field : {"key_cache", "value_cache"}) layer.erase(field);
}

}  // namespace

void declare_fp8_caches(const std::filesystem::path& folder, const LoadSettings& settings,
                        Json& graph) {
  std::vector<Json*> attentions;
  for (Json& repeat : graph["layers"]) {
    if (!repeat.contains("layers")) continue;
    for (Json& layer : repeat["layers"]) {
      if (get(layer, "op") == "attention" && layer.contains("key_cache") &&
          layer.contains("value_cache"))
        attentions.push_back(&layer);
    }
  }
  const std::vector<i64> writers = cache_writers(attentions, graph);
  const TensorFiles files = has_weights(folder) ? open_weights(folder) : TensorFiles();
  for (const auto& [field, ending] :
       {std::pair{"key_scale", ".k_scale"}, {"value_scale", ".v_scale"}}) {
    const std::vector<float> stored =
        stored_cache_scales(files, settings, ending, std::ssize(writers));
    const std::string dim = fmt::format("fp8_{}", field);
    for (const i64 writer : writers) graph["dims"][dim].push_back(stored[writer]);
    for (Json* layer : attentions) (*layer)[field] = dim;
  }
  for (Json* layer : attentions) join_caches(*layer, std::ssize(writers), graph["state"]);
}

}  // namespace mpk
