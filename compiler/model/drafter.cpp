#include "compiler/model/drafter.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "compiler/graph/fields.h"
#include "compiler/model/config.h"
#include "compiler/model/narrow.h"
#include "compiler/ops/op.h"
#include "runtime/checkpoint/folder.h"
#include "runtime/io/fail.h"
#include "runtime/plan/model.h"
#include "tasks/sampling/advance/params.h"

namespace mpk {
namespace {

/// Under this key, a drafter's expressions find the sizes of the model that it drafts for.
constexpr const char* kTargetKey = "target";

/// Keeps a drafter's names apart from the model's, but for those that they share.
class DraftScope {
 public:
  explicit DraftScope(const Graph& target) : target_(target) {
    using namespace port;
    for (const char* name : {kTokens, kPositions, kPages, kTemperature, kTopK, kTopP, kMinP, kSeed,
                             kDrafted, "cache", "window_cache"})
      shared_[name] = name;
    shared_["target.x"] = "x";
    for (const Layer& layer : target.layers) {
      if (layer["weight"] == kNoValue) continue;
      const std::string& weight = target.values[layer["weight"]].name;
      if (layer.op->name == "embedding") shared_.emplace("target.embedding", weight);
      if (layer.op->name == "rmsnorm") shared_["target.norm"] = weight;
      if (layer.op->name == "linear") shared_["target.head"] = weight;
    }
  }

  /// Of a name, or of each term of a size.
  [[nodiscard]] std::string name(const std::string& text) const {
    if (const size_t sign = text.find_first_of("*/"); sign != std::string::npos)
      return name(text.substr(0, sign)) + text[sign] + name(text.substr(sign + 1));
    if (text.find_first_not_of("0123456789") == std::string::npos) return text;
    return shared_.contains(text) ? shared_.at(text) : kDraftScope + text;
  }

  /// Of a layer or a tensor, or of a list of them.
  [[nodiscard]] Json within(Json json) const {
    if (json.is_string()) return name(json);
    if (json.is_primitive()) return json;
    std::vector<std::string_view> words{"op", "dtype"};
    if (json.contains("op")) {
      for (const Field& field : find_op(json["op"], target_).fields) {
        if (field.kind == Field::word || field.kind == Field::formula) words.push_back(field.name);
      }
    }
    for (const auto& [key, value] : json.items()) {
      if (std::ranges::count(words, key) == 0) value = within(value);
    }
    return json;
  }

 private:
  const Graph& target_;
  std::map<std::string, std::string> shared_;
};

void check_made_for(const Json& dims, const Json& target) {
  for (const auto& [dim, its_dim, what] : {std::tuple{"hidden", "hidden", "a hidden size"},
                                           {"vocab", "vocab", "a vocabulary"},
                                           {"target_layers", "layers", "a number of layers"}}) {
    if (const Json expected = get(dims, dim); !expected.is_null() && expected != target[its_dim]) {
      fail("the drafter was made for another model, with {} of {}; this one's is {}", what,
           to_text(expected).substr(0, 100), to_text(target[its_dim]));
    }
  }
}

/// Adds the dims that say before which of the model's layers `x` is tapped.
Json tap_layers(Json& dims, i64 layers) {
  if (!dims.contains("taps")) return Json::array();
  std::vector<bool> first(layers);
  std::vector<bool> later(layers);
  double last = -1;
  for (const Json& id : as_list(dims["taps"], "the list of tapped layers")) {
    const double done = as_number(id, "a tapped layer") + dims["tap_offset"].get<double>();
    if (done <= last || done >= static_cast<double>(layers) || done != std::floor(done)) {
      fail(
          "the drafter taps the layers {}, but in a model of {} layers they must ascend and come "
          "before the last one's end",
          to_text(dims["taps"]).substr(0, 100), layers);
    }
    (last < 0 ? first : later)[static_cast<size_t>(done)] = true;
    last = done;
  }
  dims.update({{"first_tap", first}, {"later_tap", later}});
  const std::string scope = kDraftScope;
  return Json::array({{{"op", "scale"},
                       {"input", "x"},
                       {"factor", 1},
                       {"if", scope + "first_tap"},
                       {"output", scope + "tapped"}},
                      {{"op", "concat"},
                       {"input", scope + "tapped"},
                       {"other", "x"},
                       {"if", scope + "later_tap"},
                       {"output", scope + "tapped"}}});
}

/// It keeps only the weights that the config gives it.
Json drafter_settings(Family family, const ModelConfig& model) {
  // So a checkpoint may hold copies of the model's tensors that the drafter has no use for.
  std::erase_if(family.weights.get_ref<Json::object_t&>(), [&](const auto& weight) {
    const auto is = [&](const char* key, bool value) {
      return weight.second.contains(key) &&
             model.dims.value(weight.second[key].template get<std::string>(), Json()) == value;
    };
    return is("if", false) || is("unless", true);
  });
  return load_settings(family, model.tensors, model.shared);
}

/// With `stored`, its matrices are as narrow as that folder's, and there is none if that lacks it.
std::optional<Drafter> configure_drafter(const Family& family, Json config, const Graph& target,
                                         const std::filesystem::path& stored = {}) {
  Json sizes;
  for (const char* name : {"hidden", "vocab", "layers"}) {
    if (!target.dims.contains(name)) fail("the model's family has no dim {}", quote(name));
    sizes[name] = target.dims.at(name);
  }
  config[kTargetKey] = sizes;
  ModelConfig model = read_config(family, config);
  model.shared.erase(kTargetKey);
  Json& dims = model.dims;
  check_made_for(dims, sizes);
  const i64 drafts = as_positive_integer(dims["drafts"], "the number of drafts");
  if (drafts >= advance::kMaxRows)
    fail("a round has at most {} drafts, not {}", advance::kMaxRows - 1, drafts);
  std::vector<int> steps(drafts);
  std::iota(steps.begin(), steps.end(), 0);
  dims["step"] = steps;

  Json settings = drafter_settings(family, model);
  settings["takes_adapter"] = stored.empty();
  Json own{{"dims", dims}, {"weights", family.weights}, {"state", family.state}};
  if (!stored.empty()) {
    const Checkpoint checkpoint(stored, {}, LoadSettings(to_text(settings)));
    if (checkpoint.tensors().empty()) return std::nullopt;
    declare_stored(checkpoint, own);
  }
  const DraftScope scope(target);
  Drafter drafter{.drafts = static_cast<int>(drafts),
                  .taps = tap_layers(dims, sizes["layers"]),
                  .absorb = scope.within(family.absorb),
                  .propose = scope.within(family.layers),
                  .settings = settings};
  for (const auto& [name, value] : dims.items())
    drafter.declarations["dims"][kDraftScope + name] = value;
  for (const char* key : {"weights", "state"}) {
    for (const auto& [name, tensor] : own[key].items())
      drafter.declarations[key][kDraftScope + name] = scope.within(tensor);
  }
  return drafter;
}

}  // namespace

void Drafter::absorb_in(Json& graph, int entry) const {
  for (const auto& [key, entries] : declarations.items()) graph[key].update(entries);
  Json& layers = graph["layers"];
  const auto repeat =
      std::ranges::find_if(layers, [](const Json& layer) { return layer.contains("repeat"); });
  if (repeat == layers.end()) fail("a drafter needs a model whose layers are in a repeat");
  Json& repeated = (*repeat)["layers"];
  repeated.insert(repeated.begin(), taps.begin(), taps.end());
  layers.insert(layers.begin() + entry, absorb.begin(), absorb.end());
}

Drafter import_drafter(const std::filesystem::path& folder, const Graph& target) {
  if (std::error_code ignored; !is_directory(folder, ignored))
    fail("the drafter must be lookup, mtp, none or a folder, not {}", quote(folder.string()));
  const Json config = read_json_object(folder / kModelConfigFile);
  return in_context((folder / kModelConfigFile).string(),
                    [&] { return *configure_drafter(find_drafter(config), config, target); });
}

std::optional<Drafter> import_mtp(const std::string& name, const std::filesystem::path& folder,
                                  const Graph& target) {
  std::optional<Drafter> drafter = in_context("its MTP head", [&] {
    return configure_drafter(drafter_named(name), read_json_object(folder / kModelConfigFile),
                             target, has_weights(folder) ? folder : "");
  });
  if (drafter) drafter->is_mtp = true;
  return drafter;
}

std::vector<std::string> draft_logits(const Graph& graph) {
  std::vector<std::string> names;
  for (const Layer& layer : graph.layers) {
    if (layer.op->name != "sample") continue;
    const std::string& name = graph.values[layer["input"]].name;
    if (name.starts_with(kDraftScope)) names.push_back(name);
  }
  return names;
}

}  // namespace mpk
