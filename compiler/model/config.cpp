#include "compiler/model/config.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "compiler/graph/fields.h"
#include "compiler/graph/graph.h"
#include "runtime/io/fail.h"
#include "runtime/io/tensor.h"

namespace mpk {
namespace {

/// What an architecture's config means where it is silent.
struct Architecture {
  std::string_view name, model_type, family;
  enum { never, always, when_given, when_asked, by_layer } slides;
  int head_size;  ///< 0 for hidden / heads.
  int key_heads;  ///< 0 for as many as heads.
  int context;
  double theta = 10'000, epsilon = 1e-6;
  enum { dense, every_layer, by_step } experts = dense;
};

constexpr std::array<Architecture, 6> kArchitectures{{
    {"LlamaForCausalLM", "llama", "graphs/llama.json", Architecture::never, 0, 0, 2048},
    {"MistralForCausalLM", "mistral", "graphs/llama.json", Architecture::always, 0, 8, 131'072},
    {"Qwen2ForCausalLM", "qwen2", "graphs/qwen2.json", Architecture::by_layer, 0, 32, 32'768},
    {"Qwen3ForCausalLM", "qwen3", "graphs/qwen3.json", Architecture::by_layer, 128, 32, 32'768},
    {"Qwen3MoeForCausalLM", "qwen3_moe", "graphs/qwen3_moe.json", Architecture::when_asked, 0, 4,
     32'768, 10'000, 1e-6, Architecture::by_step},
    {"MixtralForCausalLM", "mixtral", "graphs/mixtral.json", Architecture::when_given, 0, 8,
     131'072, 1e6, 1e-5, Architecture::every_layer},
}};

/// The keys that change a model's results but not its tensors' names or shapes.
constexpr std::array kSettings{"model_type",
                               "hidden_act",
                               "is_causal",
                               "num_attention_heads",
                               "rms_norm_eps",
                               "rope_theta",
                               "rope_scaling",
                               "rope_parameters",
                               "partial_rotary_factor",
                               "max_position_embeddings",
                               "original_max_position_embeddings",
                               "sliding_window",
                               "use_sliding_window",
                               "max_window_layers",
                               "layer_types",
                               "num_experts_per_tok",
                               "norm_topk_prob"};

i64 size_at(const Json& config, const char* key, const Json& otherwise = {}) {
  if (otherwise.is_null()) require(config, key);
  return as_positive_integer(get(config, key, otherwise), quote(key));
}

double number_at(const Json& object, const char* key, const Json& otherwise = {}) {
  return as_positive_number(get(object, key, otherwise), quote(key));
}

bool flag_at(const Json& config, const char* key) { return as_flag(get(config, key), quote(key)); }

/// As in transformers, the model type decides where there is one.
const Architecture& find_architecture(const Json& config) {
  const Json names = get(config, "architectures", Json::array());
  const std::string name =
      names.empty() ? "" : as_name(as_list(names, "\"architectures\"")[0], "an architecture");
  const bool typed = name.empty() || config.contains("model_type");
  const std::string type = typed ? as_name(require(config, "model_type"), "\"model_type\"") : "";
  std::vector<std::string_view> known;
  for (const Architecture& architecture : kArchitectures) {
    if (typed ? type == architecture.model_type : name == architecture.name) return architecture;
    known.push_back(architecture.name);
  }
  fail("the architecture {}{} is not supported; the supported ones are {}",
       quote(name.empty() ? type : name),
       typed && !name.empty() ? ", of model type " + quote(type) + "," : "",
       fmt::join(known, ", "));
}

void refuse_other_features(const Json& config) {
  if (get(config, "is_causal", true) != true)
    fail("attention that is not causal (is_causal) is not supported");
  const std::string activation = as_name(get(config, "hidden_act", "silu"), "\"hidden_act\"");
  if (activation != "silu" && activation != "swish") {
    fail("the activation {} is not supported; only silu is", quote(activation));
  }
}

/// Version 4 writes rope_theta and rope_scaling; version 5 nests both in rope_parameters.
void read_rope(const Json& config, const Architecture& architecture, ModelConfig& model) {
  const Json old_style = get(config, "rope_scaling", Json::object());
  const Json rope = old_style.empty() ? get(config, "rope_parameters", Json::object()) : old_style;
  for (const auto& [key, value] : as_object(rope, "RoPE's settings").items()) {
    if (value.is_object()) fail("RoPE with separate settings for {} is not supported", quote(key));
  }
  if (number_at(rope, "partial_rotary_factor", get(config, "partial_rotary_factor", 1)) != 1) {
    fail("RoPE on part of a head (partial_rotary_factor) is not supported");
  }
  const Json theta = get(rope, "rope_theta", get(config, "rope_theta"));
  if (theta.is_null() && get(config, "rope_parameters").contains("rope_theta")) {
    fail(
        R"("rope_scaling" replaces "rope_parameters", but only that has a theta: keep one of them)");
  }
  model.dims["theta"] =
      as_positive_number(theta.is_null() ? Json(architecture.theta) : theta, "\"rope_theta\"");
  Json& scaling = model.dims["rope_scaling"];
  const std::string kind =
      as_name(get(rope, "rope_type", get(rope, "type", "default")), "\"rope_type\"");
  if (kind == "default") return;
  if (kind != "linear" && kind != "llama3" && kind != "yarn") {
    fail("RoPE of kind {} is not supported; the kinds are default, linear, llama3 and yarn",
         quote(kind));
  }
  constexpr const char* kOriginal = "original_max_position_embeddings";
  const double original = number_at(config, kOriginal, get(rope, kOriginal, model.context));
  const Json ratio = kind == "yarn" ? Json(static_cast<double>(model.context) / original) : Json();
  const double factor = number_at(rope, "factor", ratio);
  scaling = {{"rope_type", kind}, {"factor", factor}, {kOriginal, original}};
  if (kind == "llama3") {
    for (const char* key : {"low_freq_factor", "high_freq_factor"})
      scaling[key] = number_at(rope, key);
    return;
  }
  model.context =
      std::max(model.context, static_cast<i64>(std::min<double>(factor * original, kMaxSize)));
  if (kind == "linear") return;
  if (get(rope, "mscale", 0) != 0 && get(rope, "mscale_all_dim", 0) != 0) {
    const auto length = [&](const char* key) {
      return 1 + 0.1 * number_at(rope, key) * std::log(std::max(factor, 1.0));
    };
    scaling["attention_factor"] = length("mscale") / length("mscale_all_dim");
  }
  for (const char* key : {"beta_fast", "beta_slow", "attention_factor", "truncate"}) {
    if (!get(rope, key).is_null()) scaling[key] = rope[key];
  }
}

/// Null, a size, or one of those for each layer.
Json read_window(const Json& config, const Architecture& architecture, i64 layers) {
  if (architecture.slides == Architecture::never) return {};
  if (architecture.slides == Architecture::when_given) return get(config, "sliding_window");
  Json window = config.value("sliding_window", Json(4096));
  const Json types = get(config, "layer_types");
  if (architecture.slides == Architecture::always && types.is_null()) return window;
  if (architecture.slides == Architecture::when_asked)
    return flag_at(config, "use_sliding_window") ? window : Json();
  if (architecture.slides == Architecture::by_layer && !flag_at(config, "use_sliding_window"))
    return {};
  if (!types.is_null() && std::ssize(as_list(types, "\"layer_types\"")) != layers) {
    fail("\"layer_types\" has {} entries, but the model has {} layers", types.size(), layers);
  }
  Json windows = Json::array();
  for (i64 i = 0; i < layers; ++i) {
    const bool slides = types.is_null() ? Json(i) >= get(config, "max_window_layers", 28)
                                        : types[i] == "sliding_attention";
    windows.push_back(slides ? window : Json());
  }
  return windows;
}

void read_experts(const Json& config, const Architecture& architecture, Json& dims) {
  const bool by_step = architecture.experts == Architecture::by_step;
  dims["experts"] =
      size_at(config, "num_local_experts", get(config, "num_experts", by_step ? 128 : 8));
  dims["top_k"] = size_at(config, "num_experts_per_tok", by_step ? 8 : 2);
  if (!by_step) return;
  dims["expert_inter"] = size_at(config, "moe_intermediate_size", 768);
  dims["normalize"] = flag_at(config, "norm_topk_prob");
  const i64 step = size_at(config, "decoder_sparse_step", 1);
  const Json dense_layers = get(config, "mlp_only_layers");
  for (i64 i = 0; i < lesser(dims["layers"].get<i64>(), kMaxLayers); ++i) {
    dims["sparse"].push_back((i + 1) % step == 0 && std::ranges::count(dense_layers, Json(i)) == 0);
  }
}

}  // namespace

ModelConfig read_config(const Json& config) {
  const Architecture& architecture = find_architecture(config);
  refuse_other_features(config);
  const i64 hidden = size_at(config, "hidden_size");
  const i64 heads = size_at(config, "num_attention_heads");
  const i64 layers = size_at(config, "num_hidden_layers");
  const i64 head_size = architecture.head_size != 0 ? architecture.head_size : hidden / heads;
  const double context = number_at(config, "max_position_embeddings", architecture.context);
  // Null is not the same as absent here.
  const bool defaults = architecture.key_heads != 0 && !config.contains("num_key_value_heads");
  ModelConfig model{architecture.family,
                    {{"hidden", hidden},
                     {"inter", size_at(config, "intermediate_size")},
                     {"layers", layers},
                     {"heads", heads},
                     {"kv_heads", size_at(config, "num_key_value_heads",
                                          defaults ? architecture.key_heads : heads)},
                     {"head_size", size_at(config, "head_dim", head_size)},
                     {"vocab", size_at(config, "vocab_size")},
                     {"eps", number_at(config, "rms_norm_eps", architecture.epsilon)},
                     {"window", read_window(config, architecture, layers)},
                     {"tied", flag_at(config, "tie_word_embeddings")},
                     {"attention_bias", flag_at(config, "attention_bias")},
                     {"mlp_bias", flag_at(config, "mlp_bias")}},
                    static_cast<i64>(std::min<double>(context, kMaxSize))};
  read_rope(config, architecture, model);
  if (architecture.experts != Architecture::dense) read_experts(config, architecture, model.dims);
  for (const char* key : kSettings) model.settings[key] = get(config, key);
  return model;
}

}  // namespace mpk
