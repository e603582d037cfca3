#include "runtime/checkpoint/adapter_config.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "runtime/checkpoint/settings.h"
#include "runtime/io/fail.h"
#include "runtime/io/file.h"

namespace mpk {
namespace {

constexpr size_t kMaxPatternBytes = 4096;

/// Any other key must be false, null or empty.
constexpr auto kKnownAdapterKeys = std::to_array<std::string_view>(
    {// These are applied.
     "peft_type", "base_model_name_or_path", "r", "lora_alpha", "use_rslora", "use_dora",
     "rank_pattern", "alpha_pattern", "target_modules", "exclude_modules", "layers_to_transform",
     "layers_pattern", "modules_to_save", "bias", "init_lora_weights",
     // These only describe it, steer its training, or belong to an option that is refused.
     "task_type", "auto_mapping", "peft_version", "revision", "inference_mode", "lora_dropout",
     "fan_in_fan_out", "runtime_config", "eva_config", "megatron_core", "qalora_group_size"});

void refuse_adapter_options(const Json& config) {
  const auto refuse = [&](const std::string& key) {
    fail("the PEFT option {} is {}, which is not supported; merge the adapter with PEFT first",
         quote(key), to_text(config.value(key, Json())).substr(0, 100));
  };
  if (config.value("peft_type", Json()) != "LORA") refuse("peft_type");
  // The other kinds, such as PiSSA, also change the base's weights.
  const Json start = config.value("init_lora_weights", Json(true));
  if (!start.is_boolean() && start != "gaussian" && start != "eva" && start != "orthogonal")
    refuse("init_lora_weights");
  for (const auto& [key, value] : config.items()) {
    if (is_true(value) && std::ranges::count(kKnownAdapterKeys, key) == 0) refuse(key);
  }
}

std::regex module_regex(const std::string& pattern) {
  if (pattern.size() > kMaxPatternBytes)
    fail("the pattern {} is past the limit of {} bytes", quote(pattern), kMaxPatternBytes);
  try {
    // With this flag libstdc++ does not backtrack, which could take for ever.
    return std::regex(pattern, std::regex::ECMAScript | std::regex_constants::__polynomial);
  } catch (const std::regex_error&) {
    fail("the pattern {} is not a regular expression that mpk reads", quote(pattern));
  }
}

/// `names` is one regular expression, or a list of names and of their last parts.
bool names_module(const Json& names, const std::string& module) {
  if (names.is_string()) return std::regex_match(module, module_regex(names));
  return std::ranges::any_of(names, [&](const Json& name) {
    return name.is_string() && ("." + module).ends_with("." + name.get<std::string>());
  });
}

/// The first number in its name, or -1.
int layer_of_module(const std::string& module) {
  static const std::regex number(R"(\.(\d{1,9})\.)");
  std::smatch found;
  return std::regex_search(module, found, number) ? std::stoi(found[1]) : -1;
}

/// The patterns under `key`, and then one for all modules with the value under `otherwise`.
std::vector<std::pair<std::regex, double>> read_patterns(const nlohmann::ordered_json& config,
                                                         const char* key, const char* otherwise) {
  std::vector<std::pair<std::regex, double>> patterns;
  const auto add = [&](const std::string& pattern, const nlohmann::ordered_json& value) {
    if (!value.is_number())
      fail("{} and the values of {} must be numbers", quote(otherwise), quote(key));
    patterns.emplace_back(module_regex(R"((.*\.)?()" + pattern + ")"), value.get<double>());
  };
  if (config.contains(key)) {
    for (const auto& [pattern, value] : config[key].items()) add(pattern, value);
  }
  add(".*", config.value(otherwise, nlohmann::ordered_json(8)));
  return patterns;
}

double value_for_module(const std::vector<std::pair<std::regex, double>>& patterns,
                        const std::string& module) {
  const auto matches = [&](const auto& entry) { return std::regex_match(module, entry.first); };
  return std::find_if(patterns.begin(), patterns.end() - 1, matches)->second;
}

}  // namespace

AdapterConfig::AdapterConfig(const std::filesystem::path& file) : config_(read_json_object(file)) {
  in_context(file.string(), [&] {
    refuse_adapter_options(config_);
    const auto ordered = nlohmann::ordered_json::parse(read_file(file, kMaxJsonBytes));
    ranks_ = read_patterns(ordered, "rank_pattern", "r");
    alphas_ = read_patterns(ordered, "alpha_pattern", "lora_alpha");
  });
}

bool AdapterConfig::targets(const std::string& module) const {
  if (names_module(config_.value("exclude_modules", Json()), module)) return false;
  // Without names, PEFT chooses the modules itself.
  const Json names = config_.value("target_modules", Json());
  if (names.is_null() || names == "all-linear") return true;
  const Json layers = config_.value("layers_to_transform", Json());
  const bool in_layers = layers.empty() || names.is_string() ||
                         std::ranges::count(names, Json(module)) > 0 ||
                         std::ranges::count(layers, Json(layer_of_module(module))) > 0;
  return in_layers && names_module(names, module);
}

bool AdapterConfig::copies(const std::string& module) const {
  return names_module(config_.value("modules_to_save", Json()), module);
}

double AdapterConfig::rank(const std::string& module) const {
  return value_for_module(ranks_, module);
}

double AdapterConfig::scaling(const std::string& module) const {
  const bool stabilised = is_true(config_.value("use_rslora", Json()));
  return value_for_module(alphas_, module) / (stabilised ? std::sqrt(rank(module)) : rank(module));
}

bool AdapterConfig::uses_dora() const { return is_true(config_.value("use_dora", Json())); }

}  // namespace mpk
