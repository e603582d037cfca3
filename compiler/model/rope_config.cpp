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

}  // namespace

Json read_rope_scaling(const Json& settings, double max_positions, const Json& original_length) {
  if (settings.is_null()) return {};
  for (const auto& [key, value] : as_object(settings, "RoPE's settings").items()) {
    if (value.is_object()) fail("RoPE with separate settings for {} is not supported", quote(key));
  }
  const std::string kind =
      as_name(get(settings, "rope_type", get(settings, "type", "default")), "\"rope_type\"");
  // Dynamic RoPE differs from the plain kind only past `max_positions`.
  if (kind == "default" || kind == "dynamic") return {};
  if (kind != "linear" && kind != "llama3" && kind != "yarn") {
    fail(
        "RoPE of kind {} is not supported; the kinds are default, dynamic, linear, llama3 and yarn",
        quote(kind));
  }
  constexpr const char* kOriginal = "original_max_position_embeddings";
  const double original = original_length.is_null()
                              ? rope_number(settings, kOriginal, max_positions)
                              : as_positive_number(original_length, quote(kOriginal));
  const Json ratio = kind == "yarn" ? Json(max_positions / original) : Json();
  Json scaling{{"rope_type", kind},
               {"factor", rope_number(settings, "factor", ratio)},
               {kOriginal, original}};
  if (kind == "llama3") {
    for (const char* key : {"low_freq_factor", "high_freq_factor"})
      scaling[key] = rope_number(settings, key);
  }
  if (kind == "yarn") add_yarn_keys(settings, scaling);
  return scaling;
}

}  // namespace mpk
