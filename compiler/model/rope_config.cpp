#include "compiler/model/rope_config.h"

#include <algorithm>
#include <cmath>

#include "compiler/graph/fields.h"
#include "runtime/checkpoint/settings.h"
#include "runtime/io/fail.h"

namespace mpk {
namespace {

double rope_number(const Json& settings, const char* key, const Json& otherwise = {}) {
  return as_positive_number(get(settings, key, otherwise), quote(key));
}

void add_yarn_keys(const Json& settings, Json& scaling) {
  if (is_true(get(settings, "mscale")) && is_true(get(settings, "mscale_all_dim"))) {
    const double stretch = std::log(std::max(scaling["factor"].get<double>(), 1.0));
    const auto length = [&](const char* key) {
      return 1 + 0.1 * rope_number(settings, key) * stretch;
    };
    scaling["attention_factor"] = length("mscale") / length("mscale_all_dim");
  }
  if (!get(settings, "attention_factor").is_null())
    scaling["attention_factor"] = rope_number(settings, "attention_factor");
  for (const char* key : {"beta_fast", "beta_slow"}) {
    if (is_true(get(settings, key))) scaling[key] = rope_number(settings, key);
  }
  // It is true if absent, but false if null.
  if (settings.contains("truncate"))
    scaling["truncate"] = as_flag(settings["truncate"], "\"truncate\"");
}

/// A key keeps its angles once it is in the cache, so the context chooses the factors, where
/// transformers goes by each sequence's length.
void add_longrope_keys(const Json& settings, double original, const Json& context, Json& scaling) {
  const bool is_long = !context.is_null() && as_number(context, "the context") > original;
  const char* key = is_long ? "long_factor" : "short_factor";
  for (int pair = 0; const Json& factor : as_list(require(settings, key), quote(key)))
    scaling["divisors"][std::to_string(pair++)] = as_positive_number(factor, quote(key));
  const double stretch = std::log(std::max(scaling["factor"].get<double>(), 1.0));
  scaling["attention_factor"] = rope_number(
      settings, "attention_factor", std::sqrt(1 + stretch / std::log(std::max(original, 2.0))));
}

}  // namespace

Json read_rope_scaling(const Json& settings, double max_positions, const Json& original_length,
                       const Json& context) {
  if (settings.is_null()) return {};
  for (const auto& [key, value] : as_object(settings, "RoPE's settings").items()) {
    if (value.is_object()) fail("RoPE with separate settings for {} is not supported", quote(key));
  }
  const std::string kind =
      as_name(get(settings, "rope_type", get(settings, "type", "default")), "\"rope_type\"");
  // Dynamic RoPE differs from the plain kind only past `max_positions`.
  if (kind == "default" || kind == "dynamic") return {};
  if (kind == "proportional") {
    return {{"rope_type", kind},
            {"factor", rope_number(settings, "factor", 1)},
            {"partial_rotary_factor", rope_number(settings, "partial_rotary_factor", 1)}};
  }
  if (kind != "linear" && kind != "llama3" && kind != "longrope" && kind != "yarn") {
    fail(
        "RoPE of kind {} is not supported; the kinds are default, dynamic, linear, llama3, "
        "longrope, proportional and yarn",
        quote(kind));
  }
  constexpr const char* kOriginal = "original_max_position_embeddings";
  const double original = original_length.is_null()
                              ? rope_number(settings, kOriginal, max_positions)
                              : as_positive_number(original_length, quote(kOriginal));
  const Json ratio = kind == "yarn" || kind == "longrope" ? Json(max_positions / original) : Json();
  Json scaling{{"rope_type", kind},
               {"factor", rope_number(settings, "factor", ratio)},
               {kOriginal, original}};
  if (kind == "llama3") {
    for (const char* key : {"low_freq_factor", "high_freq_factor"})
      scaling[key] = rope_number(settings, key);
  }
  if (kind == "yarn") add_yarn_keys(settings, scaling);
  if (kind == "longrope") add_longrope_keys(settings, original, context, scaling);
  return scaling;
}

}  // namespace mpk
