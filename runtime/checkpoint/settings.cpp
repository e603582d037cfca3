#include "runtime/checkpoint/settings.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "runtime/io/fail.h"
#include "runtime/io/tensor.h"

namespace mpk {
namespace {

/// In the order of TensorRule::Kind.
constexpr std::array kRuleKinds{"ignore", "rename",     "tie",      "stack",
                                "split",  "id_offsets", "transpose"};
// These two bound the time that matching takes.
constexpr i64 kMaxStars = 3;
constexpr size_t kMaxTensorNameBytes = 256;

/// Each * takes as little as it can.
bool match_pattern(std::string_view pattern, std::string_view name, TensorRule::Match& match) {
  const size_t literal = std::min(pattern.find_first_of("*#"), pattern.size());
  if (!name.starts_with(pattern.substr(0, literal))) return false;
  name.remove_prefix(literal);
  if (literal == pattern.size()) return name.empty();
  const std::string_view rest = pattern.substr(literal + 1);
  if (pattern[literal] == '#') {
    const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), match.number);
    return error == std::errc() && match_pattern(rest, name.substr(end - name.data()), match);
  }
  const std::string_view next = rest.substr(0, rest.find_first_of("*#"));
  for (size_t at = rest.empty() ? name.size() : name.find(next); at != std::string_view::npos;
       at = name.find(next, at + 1)) {
    match.texts.emplace_back(name.substr(0, at));
    if (match_pattern(rest, name.substr(at), match)) return true;
    match.texts.pop_back();
  }
  return false;
}

void check_rule(const TensorRule& rule) {
  const i64 stars = std::ranges::count(rule.from, '*');
  if (stars > (rule.kind == TensorRule::tie ? 0 : kMaxStars))
    fail("a tie has no *, and any other pattern at most {}", kMaxStars);
  if (rule.kind == TensorRule::stack && std::ranges::count(rule.from, '#') != 1)
    fail("a stack's pattern has one #");
  const bool stays = rule.kind == TensorRule::ignore || rule.kind >= TensorRule::id_offsets;
  if (rule.kind == TensorRule::split ? rule.to.empty() : rule.to.size() != (stays ? 0 : 1))
    fail(
        "\"to\" is a list of names for a split, one name for a rename, a tie or a stack, and else "
        "absent");
  for (const std::string& name : rule.to) {
    if (std::ranges::count(name, '*') != stars)
      fail("{} must have as many * as {}", quote(name), quote(rule.from));
  }
  if (rule.by_columns && rule.kind != TensorRule::split) fail("only a split has \"by_columns\"");
  const auto is_size = [](i64 rows) { return rows > 0 && rows <= kMaxSize; };
  if (!rule.rows.empty() && (rule.kind != TensorRule::split || rule.rows.size() != rule.to.size() ||
                             !std::ranges::all_of(rule.rows, is_size)))
    fail("\"rows\" has a size for each part of a split");
}

}  // namespace

TensorRule::TensorRule(const Json& json) {
  in_context("the tensor rule " + to_text(json).substr(0, 200), [&] {
    const auto* key =
        std::ranges::find_if(kRuleKinds, [&](const char* k) { return json.contains(k); });
    if (key == kRuleKinds.end() ||
        json.size() != 1 + json.count("to") + json.count("rows") + json.count("by_columns"))
      fail(R"(it must have one of "{}", and may have "to", "rows" and "by_columns")",
           fmt::join(kRuleKinds, R"(", ")"));
    kind = static_cast<Kind>(key - kRuleKinds.begin());
    try {
      from = json[*key].get<std::string>();
      const Json names = json.value("to", Json::array());
      to = (names.is_array() ? names : Json::array({names})).get<std::vector<std::string>>();
      if (has_reals(json)) fail("its sizes must be integers");
      rows = json.value("rows", rows);
      by_columns = is_true(json.value("by_columns", Json()));
    } catch (const Json::exception&) {
      fail("its names must be texts, and \"rows\" a list of sizes");
    }
    check_rule(*this);
  });
}

std::optional<TensorRule::Match> TensorRule::match(std::string_view name) const {
  if (name.size() > kMaxTensorNameBytes)
    fail("tensor {} has a name past the limit of {} bytes", quote(name), kMaxTensorNameBytes);
  Match found;
  if (!match_pattern(from, name, found)) return std::nullopt;
  return found;
}

std::string TensorRule::Match::fill(std::string_view pattern) const {
  std::string name;
  for (size_t next = 0; const char letter : pattern)
    name += letter == '*' ? texts[next++] : std::string(1, letter);
  return name;
}

LoadSettings::LoadSettings(std::string_view text) {
  const Json json = parse_json(text);
  try {
    config_section = json.at("config_section").get<std::string>();
    defaults = json.at("defaults").get<Json::object_t>();
    shared = json.at("shared").get<Json::object_t>();
    modules = json.at("modules").get<std::vector<std::string>>();
    takes_adapter = json.value("takes_adapter", true);
    for (const Json& rule : json.at("tensors")) rules.emplace_back(rule);
  } catch (const Json::exception&) {
    fail("the plan does not say how to load a checkpoint");
  }
}

std::optional<std::string> LoadSettings::name_of(std::string stored) const {
  for (const TensorRule& rule : rules) {
    if (rule.kind != TensorRule::ignore && rule.kind != TensorRule::rename) continue;
    const std::optional<TensorRule::Match> match = rule.match(stored);
    if (match && rule.kind == TensorRule::ignore) return std::nullopt;
    if (match) stored = match->fill(rule.to[0]);
  }
  const auto holds = [&](const std::string& module) {
    return stored == module || stored.starts_with(module + ".");
  };
  if (std::ranges::none_of(modules, holds)) return std::nullopt;
  return stored;
}

bool LoadSettings::has_rule(TensorRule::Kind kind, std::string_view name) const {
  return std::ranges::any_of(
      rules, [&](const TensorRule& rule) { return rule.kind == kind && rule.match(name); });
}

Json effective_config(const Json& config, const std::string& section, const Json& defaults) {
  Json merged = defaults;
  merged.update(config);
  if (!section.empty() && config.value(section, Json()).is_object()) merged.update(config[section]);
  // The head belongs to the outer model.
  if (is_true(config.value("tie_word_embeddings", Json())))
    merged["tie_word_embeddings"] = config["tie_word_embeddings"];
  return merged;
}

bool is_true(const Json& value) {
  if (value.is_string()) return !value.get_ref<const std::string&>().empty();
  return !value.empty() && value != false && value != 0;
}

}  // namespace mpk
