// How the families that ship read a config.
#include "compiler/model/config.h"

#include "compiler/model/rope_config.h"
#include "tests/support/catch.h"

namespace mpk::test {
namespace {

ModelConfig config_with(const char* changes, const Json& context = {}) {
  Json config = Json::parse(R"({"architectures": ["Qwen3ForCausalLM"], "hidden_size": 96,
    "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64,
    "max_position_embeddings": 640, "rope_theta": 10000})");
  config.merge_patch(Json::parse(changes));
  return read_config(find_family(shipped_families(), config), config, context);
}

Json dims_of(const char* changes) { return config_with(changes).dims; }

}  // namespace

TEST_CASE("configs of transformers 4 and 5 mean the same") {
  const Json old_style = dims_of(R"({"rope_theta": 5e5, "rope_scaling":
    {"type": "yarn", "factor": 4, "original_max_position_embeddings": 160}})");
  CHECK(old_style["theta"] == 5e5);
  CHECK(old_style["rope_scaling"]["factor"] == 4);
  const Json new_style = dims_of(R"({"rope_theta": null, "rope_parameters": {"rope_type": "yarn",
    "rope_theta": 5e5, "factor": 4, "original_max_position_embeddings": 160}})");
  for (const char* dim : {"theta", "rope_scaling"}) CHECK(old_style[dim] == new_style[dim]);
}

TEST_CASE("a config's silences follow its architecture") {
  CHECK(dims_of(R"({"head_dim": null})")["head_size"] == 128);
  CHECK(dims_of(R"({"head_dim": null, "architectures": ["LlamaForCausalLM"]})")["head_size"] == 24);
  CHECK(dims_of(R"({"num_key_value_heads": null})")["kv_heads"] == 32);
  CHECK(dims_of(R"({"num_key_value_heads": null, "model_type": "llama"})")["kv_heads"] == 4);
  CHECK(dims_of(
            R"({"model_type": "mistral", "layer_types": ["sliding_attention", "full_attention"]})")
            ["window"] == Json::parse("[4096, null]"));
  CHECK(dims_of(R"({"sliding_window": 9, "use_sliding_window": false})")["window"].is_null());
  CHECK(dims_of(R"({"sliding_window": 9, "architectures": ["MistralForCausalLM"]})")["window"] ==
        9);
  CHECK(dims_of(R"({"sliding_window": 9, "use_sliding_window": true, "max_window_layers": 1})")
            ["window"] == Json::parse("[null, 9]"));
}

TEST_CASE("only the kinds of RoPE that stretch every position lengthen the context") {
  CHECK(config_with(R"({"rope_scaling": {"type": "linear", "factor": 2}})").context == 1280);
  const ModelConfig dynamic = config_with(R"({"rope_scaling": {"type": "dynamic", "factor": 2}})");
  CHECK(dynamic.context == 640);
  CHECK(dynamic.dims["rope_scaling"].is_null());
}

TEST_CASE("YaRN's truncate is true if absent, but false if null") {
  Json yarn{{"rope_type", "yarn"}, {"factor", 4}};
  CHECK(!read_rope_scaling(yarn, 640, {}).contains("truncate"));
  yarn["truncate"] = nullptr;
  CHECK(read_rope_scaling(yarn, 640, {})["truncate"] == false);
}

TEST_CASE("proportional RoPE takes its share of a head once") {
  CHECK(dims_of(R"({"model_type": "qwen3_5"})")["rotary_size"] == 16);
  const Json dims = dims_of(R"({"model_type": "qwen3_5",
    "rope_parameters": {"rope_type": "proportional", "partial_rotary_factor": 0.5}})");
  CHECK(dims["rotary_size"].is_null());
  CHECK(dims["rope_scaling"]["partial_rotary_factor"] == 0.5);
  check_has(error_of([] {
              dims_of(R"({"model_type": "qwen3_5", "rope_scaling": {"type": "proportional"}})");
            }),
            "partial_rotary_factor");
}

TEST_CASE("SmolLM3 leaves RoPE out of some layers, and only those slide") {
  const Json by_interval = dims_of(R"({"model_type": "smollm3", "no_rope_layer_interval": 2,
    "use_sliding_window": true, "sliding_window": 9})");
  CHECK(by_interval["has_rope"] == Json::parse("[true, false]"));
  CHECK(by_interval["window"] == Json::parse("[null, 9]"));
  const Json by_list = dims_of(R"({"model_type": "smollm3", "no_rope_layers": [0, 1, 1]})");
  CHECK(by_list["has_rope"] == Json::parse("[false, true]"));
  CHECK(by_list["tied"] == true);
}

TEST_CASE("LongRoPE takes its long factors only for a context that is asked for") {
  const char* phi = R"({"model_type": "phi3", "original_max_position_embeddings": 160,
    "rope_scaling": {"type": "su", "short_factor": [1, 2], "long_factor": [3, 4]}})";
  for (const Json& context : {Json(), Json(160), Json(161)}) {
    const ModelConfig model = config_with(phi, context);
    CHECK(model.context == (context == 161 ? 640 : 160));
    CHECK(model.dims["rope_scaling"]["divisors"]["1"] == (context == 161 ? 4 : 2));
  }
}

TEST_CASE("Gemma 4's two ways to state its full layers mean the same") {
  for (const char* text : {R"({"model_type": "gemma4", "text_config": {"attention_k_eq_v": true,
             "global_head_dim": 128, "num_global_key_value_heads": 1}})",
                           R"({"model_type": "gemma4", "text_config": {"attention_k_eq_v": true,
             "per_layer_config": {"01": {"head_dim": 128, "num_key_value_heads": 1}}}})"}) {
    const Json dims = dims_of(text);
    CHECK(dims["head_size"] == Json::parse("[64, 128]"));
    CHECK(dims["kv_heads"] == Json::parse("[2, 1]"));
    CHECK(dims["has_v"] == Json::parse("[true, false]"));
  }
}

TEST_CASE("Gemma 4's last layers borrow the cache of the last one of their kind") {
  for (const int shared : {1, 2, 3, 8}) {
    CAPTURE(shared);
    Json config{
        {"model_type", "gemma4"}, {"num_hidden_layers", 14}, {"num_kv_shared_layers", shared}};
    const Json by_default = dims_of(config.dump().c_str());
    for (int i = 1; i <= 14; ++i)
      config["layer_types"].push_back(i % 6 == 0 ? "full_attention" : "sliding_attention");
    const Json by_list = dims_of(config.dump().c_str());
    CHECK(by_default["lender"] == by_list["lender"]);
    CHECK(by_list["lends_full"][shared > 2 ? 5 : 11] == true);
    CHECK(by_list["borrows_full"][13] == true);
  }
}

TEST_CASE("what Gemma can do and mpk cannot is refused by name") {
  for (const auto& refusal : std::vector<std::pair<const char*, const char*>>{
           {R"({"model_type": "gemma3", "attn_logit_softcapping": 50})", "attn_logit_softcapping"},
           {R"({"model_type": "gemma3", "use_bidirectional_attention": true})", "both directions"},
           {R"({"model_type": "gemma3", "hidden_activation": "relu"})", "hidden_activation"},
           {R"({"model_type": "gemma4", "use_bidirectional_attention": "all"})", "both directions"},
           {R"({"model_type": "gemma4", "num_kv_shared_layers": 1})", "num_kv_shared_layers"},
           {R"({"model_type": "gemma4", "per_layer_config": {"1": {"skip": ["mlp"]}}})",
            "single layers"}}) {
    check_has(error_of([&] { dims_of(refusal.first); }), refusal.second);
  }
}

TEST_CASE("checkpoints share a plan if they differ only in how they state its shapes") {
  const Json shared = config_with("{}").shared;
  CHECK(config_with(R"({"head_dim": null, "rms_norm_eps": 1e-6, "use_cache": false})").shared ==
        shared);
  CHECK(config_with(R"({"rms_norm_eps": 1e-5})").shared != shared);
  CHECK(config_with(R"({"use_sliding_window": true})").shared != shared);
}

}  // namespace mpk::test
