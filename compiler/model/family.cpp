#include "compiler/model/family.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "compiler/embedded.h"
#include "compiler/graph/fields.h"
#include "runtime/io/fail.h"

namespace mpk {
namespace {

constexpr std::string_view kFamiliesFolder = "graphs/families/";
constexpr std::string_view kDraftersFolder = "graphs/drafters/";
constexpr std::string_view kBlocksFolder = "graphs/blocks/";
constexpr size_t kMaxFamilyLayers = 1024;

struct Section {
  const char* key;
  Json Family::* member;
};

// What a block adds to a family, besides its layers.
constexpr auto kObjectSections = std::to_array<Section>({{"defaults", &Family::defaults},
                                                         {"dims", &Family::dims},
                                                         {"refuse", &Family::refuse},
                                                         {"weights", &Family::weights},
                                                         {"state", &Family::state}});
constexpr auto kListSections =
    std::to_array<Section>({{"shape_keys", &Family::shape_keys}, {"tensors", &Family::tensors}});

/// What the family has already wins.
void add_sections(const Json& file, Family& family) {
  for (const auto& [key, member] : kObjectSections) {
    const Json entries = get(file, key, Json::object());
    for (const auto& [name, value] : as_object(entries, quote(key)).items())
      (family.*member).emplace(name, value);
  }
  for (const auto& [key, member] : kListSections) {
    if (!file.contains(key)) continue;
    for (const Json& entry : as_list(file[key], quote(key))) (family.*member).push_back(entry);
  }
}

Json shipped_block(const std::string& name) {
  std::vector<std::string_view> known;
  for (const EmbeddedFile& file : embedded_families()) {
    const std::string_view path = file.name;
    if (!path.starts_with(kBlocksFolder)) continue;
    known.push_back(path.substr(0, path.rfind('.')).substr(kBlocksFolder.size()));
    if (known.back() == name) return parse_json(file.text);
  }
  fail_unknown("block", name, known);
}

/// A text that is just {KEY} becomes that argument, of any type. A longer one gets its text.
Json fill_text(std::string text, const Json& arguments) {
  for (const auto& [key, value] : arguments.items()) {
    const std::string mark = "{" + key + "}";
    if (text == mark) return value;
    if (const size_t at = text.find(mark); at != std::string::npos)
      text.replace(at, mark.size(), as_name(value, quote(key)));
  }
  return text;
}

/// Puts a block's arguments into it. A key whose argument is null is left out.
Json fill_block(const Json& json, const Json& arguments) {
  if (json.is_string()) return fill_text(json, arguments);
  if (json.is_primitive()) return json;
  Json filled(json.type());
  for (const auto& [key, value] : json.items()) {
    const Json entry = fill_block(value, arguments);
    if (json.is_array()) {
      filled.push_back(entry);
    } else if (!entry.is_null() || value.is_null()) {
      filled[as_name(fill_text(key, arguments), quote(key))] = entry;
    }
  }
  return filled;
}

/// Gives a layer or a tensor the "if" and "unless" of its block's use. Where it has one of its own,
/// a new dim joins the two.
void add_conditions(const Json& use, Json& target, Family& family) {
  for (const auto& [key, joiner] : {std::pair{"if", "and"}, {"unless", "or"}}) {
    if (!use.contains(key)) continue;
    std::string condition = as_name(use[key], quote(key));
    if (target.contains(key)) {
      condition = fmt::format("{} {} {}", condition, joiner, as_name(target[key], quote(key)));
      family.dims[condition] = condition;
    }
    target[key] = condition;
  }
}

/// Adds a block's sections to the family, and returns its layers.
Json use_block(const Json& use, Family& family) {
  Json block = shipped_block(as_name(use["block"], "\"block\""));
  Json arguments = get(block, "parameters", Json::object());
  std::vector<std::string_view> known{"block", "if", "unless"};
  for (auto& [key, value] : arguments.get_ref<Json::object_t&>()) {
    known.push_back(key);
    value = use.value(key, value);
  }
  allow_keys(use, known);
  block = fill_block(block, fill_block(arguments, arguments));  // A default may name another.
  for (Json& layer : block["layers"]) add_conditions(use, layer, family);
  for (const auto& [name, tensor] : block["weights"].items()) {
    // A tensor with {i} exists only if a layer reads it.
    if (name.find("{i}") == std::string::npos) add_conditions(use, tensor, family);
  }
  for (const auto& [key, member] : kListSections) {
    const Json& earlier = family.*member;
    const Json entries = get(block, key);
    const auto is_there = [&](const Json& entry) { return std::ranges::count(earlier, entry) > 0; };
    if (std::ranges::all_of(entries, is_there)) block.erase(key);
  }
  add_sections(block, family);
  return block["layers"];
}

Json expand_layers(const Json& layers, const std::string& path, size_t& count, Family& family) {
  Json expanded = Json::array();
  for (size_t i = 0; i < as_list(layers, path).size(); ++i) {
    const std::string here = fmt::format("{}[{}]", path, i);
    if (++count > kMaxFamilyLayers)
      fail("it is past the limit of {} blocks and ops", kMaxFamilyLayers);
    Json layer = as_object(layers[i], here);
    if (layer.contains("block")) {
      for (const Json& own : in_context(here, [&] { return use_block(layer, family); }))
        expanded.push_back(own);
      continue;
    }
    if (layer.contains("layers"))
      layer["layers"] = expand_layers(layer["layers"], here + ".layers", count, family);
    expanded.push_back(layer);
  }
  return expanded;
}

Family expand_family(const Json& file, bool drafts = false) {
  const i64 version = as_positive_integer(require(file, "version"), "\"version\"");
  if (version != 1) fail("it has format version {}, and this mpk reads version 1", version);
  std::vector<std::string_view> keys{
      "version", "name",   "about",   "architectures", "config_section", "defaults", "shape_keys",
      "dims",    "refuse", "tensors", "weights",       "state",          "layers"};
  keys.emplace_back(drafts ? "absorb" : "mtp");
  allow_keys(file, keys);
  Family family;
  family.name = as_name(require(file, "name"), "\"name\"");
  family.architectures = as_object(require(file, "architectures"), "\"architectures\"");
  for (const Json& type : family.architectures) as_name(type, "a model type");
  if (file.contains("config_section"))
    family.config_section = as_name(file["config_section"], "\"config_section\"");
  if (file.contains("mtp")) family.mtp = as_name(file["mtp"], "\"mtp\"");
  for (const auto& [key, member] : kObjectSections) family.*member = Json::object();
  for (const auto& [key, member] : kListSections) family.*member = Json::array();
  add_sections(file, family);
  for (const char* name : {"batch", "sequences", "context", "cache", "window_cache", "slots"}) {
    if (family.dims.contains(name))
      fail("a family cannot define the dim {}: mpk sets it", quote(name));
  }
  size_t count = 0;
  family.layers = expand_layers(require(file, "layers"), "layers", count, family);
  if (drafts) family.absorb = expand_layers(require(file, "absorb"), "absorb", count, family);
  return family;
}

std::vector<Family> shipped_in(std::string_view folder) {
  std::vector<Family> all;
  for (const EmbeddedFile& file : embedded_families()) {
    if (!std::string_view(file.name).starts_with(folder)) continue;
    all.push_back(in_context(file.name, [&] {
      return expand_family(parse_json(file.text), folder == kDraftersFolder);
    }));
  }
  return all;
}

const std::vector<Family>& shipped_drafters() {
  static const std::vector<Family> drafters = shipped_in(kDraftersFolder);
  return drafters;
}

}  // namespace

const std::vector<Family>& shipped_families() {
  static const std::vector<Family> families = shipped_in(kFamiliesFolder);
  return families;
}

Family read_family(const std::filesystem::path& file) {
  const Json json = read_json_object(file);
  return in_context(file.string(), [&] { return expand_family(json); });
}

const Family& find_family(const std::vector<Family>& families, const Json& config) {
  const Json names = get(config, "architectures", Json::array());
  const std::string name =
      names.empty() ? "" : as_name(as_list(names, "\"architectures\"")[0], "an architecture");
  // As in transformers, the model type decides where there is one.
  const bool typed = name.empty() || config.contains("model_type");
  const std::string type = typed ? as_name(require(config, "model_type"), "\"model_type\"") : "";
  std::vector<std::string> known;
  for (const Family& family : families) {
    for (const auto& [its_name, its_type] : family.architectures.items()) {
      if (typed ? its_type == type : its_name == name) return family;
      known.push_back(its_name);
    }
  }
  fail(
      "the architecture {}{} is not supported; the supported ones are {}. A family file adds "
      "another",
      quote(name.empty() ? type : name),
      typed && !name.empty() ? ", of model type " + quote(type) + "," : "", fmt::join(known, ", "));
}

const Family& find_drafter(const Json& config) {
  // Its "model_type" is that of its layers, and speculators gives several kinds one architecture.
  const Json type = get(config, "speculators_model_type");
  const Json kind =
      type.is_null() ? as_list(require(config, "architectures"), "\"architectures\"")[0] : type;
  std::set<std::string> known;
  for (const Family& family : shipped_drafters()) {
    for (const auto& [its_name, its_type] : family.architectures.items()) {
      const std::string own = type.is_null() ? its_name : its_type.get<std::string>();
      if (kind == own) return family;
      known.insert(own);
    }
  }
  fail("{} is not a supported drafter; the supported ones are {}",
       quote(as_name(kind, "the kind of drafter")), fmt::join(known, ", "));
}

const Family& drafter_named(const std::string& name) {
  std::vector<std::string_view> known;
  for (const Family& family : shipped_drafters()) {
    if (family.name == name) return family;
    known.push_back(family.name);
  }
  fail_unknown("drafter", name, known);
}

Json load_settings(const Family& family, const Json& tensors, const Json& shared) {
  std::set<std::string> modules;
  for (const auto& entry : family.weights.items()) {
    const std::string& name = entry.key();
    modules.insert(name.substr(0, std::min(name.find(".{i}"), name.rfind('.'))));
  }
  // A tensor that is split over the layers lies in none of them.
  for (const Json& rule : tensors) {
    const Json whole = get(rule, "split");
    const std::string name = whole.is_string() ? whole.get<std::string>() : "*";
    if (!name.starts_with('*')) modules.insert(name.substr(0, name.rfind('.')));
  }
  return {{"config_section", family.config_section},
          {"defaults", family.defaults},
          {"shared", shared},
          {"modules", modules},
          {"tensors", tensors}};
}

}  // namespace mpk
