// Importing checkpoints.
#include "tests/support/model.h"

#include "compiler/check/reference.h"
#include "compiler/model/import.h"
#include "tests/support/catch.h"

namespace mpk::test {
namespace {

Reply generate(const Model& model, const GeneratorOptions& options = {.device = Device::cpu}) {
  Generator generator(compile_model(model.folder(), host_options(3)), model.folder(), options);
  generator.submit(generator.open(), {.prompt = {4, 5, 6}, .max_new = 2, .keep_logits = true});
  return finish_replies(generator).at(0);
}

std::string refusal_after(const std::function<void(Model&)>& change) {
  Model model;
  change(model);
  model.save();
  return error_of([&] { generate(model); });
}

}  // namespace

TEST_CASE("what a config asks for and mpk lacks is refused by name") {
  for (
      const auto& [change, message] : std::vector<std::pair<const char*, const char*>>{
          {R"({"architectures": ["GPT2LMHeadModel"]})", R"(architecture "GPT2LMHeadModel")"},
          {R"({"rope_scaling": {"rope_type": "axial"}})", R"(RoPE of kind "axial")"},
          {R"({"model_type": "cohere"})", R"(of model type "cohere")"},
          {R"({"is_causal": false})", "not causal"},
          {R"({"rope_theta": null, "rope_parameters": {"rope_theta": 9}, "rope_scaling": {"type": "yarn"}})",
           "keep one"},
          {R"({"partial_rotary_factor": 0.5})", "partial_rotary_factor"},
          {R"({"hidden_act": "gelu"})", R"("hidden_act" is "gelu")"},
          {R"({"per_layer_config": {"1": {"rms_norm_eps": 1}}})", "per_layer_config"},
          {R"({"configuration_files": ["config.4.0.0.json"]})", "configuration_files"},
          {R"({"layer_types": ["full_attention", "chunked_attention"]})", "chunked_attention"},
          {R"({"layer_types": ["full_attention"]})", "layer_types"},
          {R"({"transformers_weights": "../model.safetensors"})", "a file in its folder"},
          {R"({"transformers_weights": "model.bin"})", "transformers_weights"},
          {R"({"head_dim": 1000})", "head_size is 1000"},
          {R"({"hidden_size": -1})", "hidden_size"},
          {R"({"vocab_size": "many"})", "vocab_size"},
          {R"({"eos_token_id": "end"})", "eos_token_id"},
          {R"({"num_hidden_layers": 3})", R"("model.layers.2.input_layernorm.weight" is missing)"},
          {R"({"num_hidden_layers": 1})",
           R"("model.layers.1.input_layernorm.weight" is unexpected)"},
          {R"({"intermediate_size": 208})",
           "is bf16 [200, 96], but the model's config asks for"}}) {
    const Json patch = Json::parse(change);
    check_has(refusal_after([&](Model& model) { model.config.merge_patch(patch); }), message);
  }
}

TEST_CASE("a damaged folder is refused by name") {
  const Model model;
  const std::string shard = contents(model.dir / "b.safetensors");
  const auto refusal = [&] { return error_of([&] { generate(model); }); };
  std::ignore = model.dir.put("b.safetensors", shard.substr(0, shard.size() - 1));
  check_has(refusal(), "b.safetensors");
  check_has(refusal(), "truncated");
  std::filesystem::remove(model.dir / "b.safetensors");
  check_has(refusal(), "b.safetensors: No such file");
  std::filesystem::remove(model.dir / "model.safetensors.index.json");
  check_has(refusal(), "has no weights");
}

TEST_CASE("float32 tensors, a tied head and stray files change nothing") {
  Model model(Json{{"tie_word_embeddings", true}});
  const Reply expected = generate(model);
  model.tensors.push_back(model.tensor(kEmbeddingName));
  model.tensors.back().info.name = kHeadName;
  for (HostTensor& tensor : model.tensors) {
    const Doubles values = to_doubles(tensor);
    tensor = tensor_of({tensor.info.name, DType::f32, tensor.info.shape},
                       [&](i64 i) { return values[i]; });
  }
  model.save();
  std::ignore = model.dir.put("consolidated.safetensors", "not a shard");
  CHECK((generate(model) == expected));

  model.tensors.back() = random_data(9)({model.tensors.back().info});
  model.save();
  CHECK((generate(model) != expected));
}

TEST_CASE("loading states its memory first, and a saved plan generates the same") {
  const Model model;
  std::vector<LoadProgress> reports;
  const Reply expected = generate(
      model,
      {.device = Device::cpu, .progress = [&](const LoadProgress& p) { reports.push_back(p); }});
  CHECK(reports.front().done == 0);
  // The context, and a page for drafts.
  CHECK(reports.front().cache_bytes == size_t{640 + 64} * 2 * 2 * 128 * 2);
  CHECK(reports.back().done == 1);

  compile_model(model.folder(), host_options(3)).save(model.dir / "plan");
  Generator generator(Plan::load(model.dir / "plan"), model.folder(), {.device = Device::cpu});
  generator.submit(generator.open(), {.prompt = {4, 5, 6}, .max_new = 2, .keep_logits = true});
  CHECK((finish_replies(generator).at(0) == expected));
  check_has(error_of([&] { generator.open(); }), "the batch is full");

  const Model other(Json{{"rope_theta", 500}});
  check_has(error_of([&] { Generator(Plan::load(model.dir / "plan"), other.folder()); }),
            R"(its "rope_theta" is not)");
  check_has(error_of([&] { Generator(small_stack(), model.folder()); }), "not of a model");
}

TEST_CASE("the settings of a plan from mpk 0.1 load its checkpoint, and refuse another") {
  const Model model;
  const std::vector<TensorInfo> weights = compile_model(model.folder(), host_options(3)).weights();
  const std::string old = R"({"model_type": null, "hidden_act": null, "num_attention_heads": 4,
    "rms_norm_eps": null, "rope_theta": 10000, "sliding_window": null})";
  const WeightSource source =
      checkpoint_weights(model.folder(), {}, upgrade_settings(old, "qwen3"), weights);
  for (const HostTensor& tensor : model.tensors) CHECK((source(tensor.info) == tensor));
  const Model other(Json{{"rope_theta", 500}});
  check_has(error_of([&] {
              checkpoint_weights(other.folder(), {}, upgrade_settings(old, "qwen3"), weights);
            }),
            R"(its "rope_theta" is not)");
}

TEST_CASE("a model's capacity is checked") {
  const Model model;
  const auto refusal = [&](const char* dim, i64 value) {
    return error_of([&] { compile_model(model.folder(), host_options(3, {{dim, value}})); });
  };
  check_has(refusal("batch", 65), "at most 64");
  check_has(refusal("context", 641), "context limit of 640");
  check_has(refusal("contxt", 64), R"(did you mean "context")");
}

}  // namespace mpk::test
