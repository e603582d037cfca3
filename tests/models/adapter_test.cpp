// Merging LoRA adapters.
#include <cmath>
#include <filesystem>

#include "compiler/check/reference.h"
#include "runtime/io/safetensors.h"
#include "runtime/io/scaled.h"
#include "tests/support/catch.h"
#include "tests/support/model.h"

namespace mpk::test {
namespace {

constexpr i64 kLoraRank = 4;
const std::string kAdapted = "model.layers.1.mlp.up_proj";
const std::string kAdaptedWeight = kAdapted + ".weight";

double lora_a(i64 k, i64 column) { return static_cast<double>((k + 3 * column) % 7 - 3) / 32; }
double lora_b(i64 row, i64 k) { return static_cast<double>((2 * row + k) % 5 - 2) / 16; }

/// An adapter for kAdapted, as PEFT saves it.
struct Adapter {
  Adapter() {
    add(kAdapted + ".lora_A.weight", {kLoraRank, 96}, lora_a);
    add(kAdapted + ".lora_B.weight", {200, kLoraRank}, lora_b);
  }

  void add(const std::string& name, const Shape& shape, double (*value)(i64, i64)) {
    tensors.push_back(tensor_of({"base_model.model." + name, DType::f32, shape},
                                [&](i64 i) { return value(i / shape.back(), i % shape.back()); }));
  }

  void save(const TempDir& dir, const Json& changes = Json::object()) const {
    Json config = Json::parse(R"({"peft_type": "LORA", "r": 4, "lora_alpha": 8, "bias": "none",
      "lora_dropout": 0.1, "loftq_config": {}, "target_modules": ["up_proj", "embed_tokens"]})");
    config.update(changes);
    std::ignore = dir.put("adapter_config.json", config.dump());
    save_safetensors(dir / "adapter_model.safetensors", tensors);
  }

  std::vector<HostTensor> tensors;
};

/// weight + scaling · B · A, for a weight with 96 columns.
Doubles with_update(Doubles weight, double scaling) {
  for (i64 i = 0; i < std::ssize(weight); ++i) {
    for (i64 k = 0; k < kLoraRank; ++k)
      weight[i] += scaling * lora_b(i / 96, k) * lora_a(k, i % 96);
  }
  return weight;
}

/// Each value may be off by its rounding to bf16, and by that of the sums in f32.
bool is_rounded_from(const HostTensor& tensor, const Doubles& exact) {
  return std::ranges::equal(to_doubles(tensor), exact, [](double value, double right) {
    return std::abs(value - right) <= std::abs(right) / 256 + 1e-7;
  });
}

}  // namespace

TEST_CASE("an adapter beside the weights is merged, with the scaling that its config gives") {
  Model model;
  auto others = loaded_weights(model.folder());
  const Doubles base = to_doubles(others.extract(kAdaptedWeight).mapped());
  for (const auto& [changes, scaling] :
       {std::pair{"{}", 2.0},
        {R"({"use_rslora": true})", 4},
        {R"({"r": 16, "rank_pattern": {"mlp.up_proj": 4}})", 2},
        {R"({"alpha_pattern": {"layers.0.mlp.up_proj": 1, "p_proj": 1, "up_proj": 2}})", 0.5},
        {R"({"target_modules": ".*\\.(up|down)_proj"})", 2},
        {R"({"layers_to_transform": 1})", 2}}) {
    CAPTURE(changes);
    Adapter().save(model.dir, Json::parse(changes));
    auto merged = loaded_weights(model.folder());
    CHECK(is_rounded_from(merged.extract(kAdaptedWeight).mapped(), with_update(base, scaling)));
    CHECK((merged == others));
  }
}

TEST_CASE("DoRA brings each merged row to its stored length") {
  Model model;
  Adapter adapter;
  adapter.add(kAdapted + ".lora_magnitude_vector", {200},
              [](i64, i64 row) { return 1 + static_cast<double>(row) / 64; });
  adapter.save(model.dir, {{"use_dora", true}});
  Doubles expected = with_update(to_doubles(model.tensor(kAdaptedWeight)), 2);
  const Doubles lengths = to_doubles(adapter.tensors.back());
  for (i64 row = 0; row < 200; ++row) {
    const std::span values = std::span(expected).subspan(row * 96, 96);
    double length = 0;
    for (const double value : values) length = std::hypot(length, value);
    for (double& value : values) value *= lengths[row] / length;
  }
  CHECK(is_rounded_from(loaded_weights(model.folder()).at(kAdaptedWeight), expected));
}

TEST_CASE("an adapter alone finds its base by name, or is given it") {
  const Model model;
  const TempDir alone;
  Adapter().save(alone, {{"base_model_name_or_path", "someone/model"}});
  check_has(error_of([&] { short_reply(alone / ""); }), R"("someone/model" is not a folder)");
  CompileOptions options = host_options(3);
  options.base = model.folder();
  const Reply given = short_reply(alone / "", options);
  CHECK((given != short_reply(model.folder())));
  Adapter().save(alone, {{"base_model_name_or_path", model.folder()}});
  CHECK((short_reply(alone / "") == given));
  Adapter().save(model.dir);
  CHECK((short_reply(model.folder()) == given));
  options.base = alone / "";
  check_has(error_of([&] { short_reply(model.folder(), options); }), "a base was given");
}

TEST_CASE("an adapter of a tied embedding leaves the head as it was") {
  Model model(Json{{"tie_word_embeddings", true}});
  Adapter adapter;
  adapter.add("model.embed_tokens.lora_embedding_A", {kLoraRank, Model::kVocabulary},
              [](i64 k, i64 row) { return lora_b(row, k); });
  adapter.add("model.embed_tokens.lora_embedding_B", {96, kLoraRank},
              [](i64 column, i64 k) { return lora_a(k, column); });
  adapter.save(model.dir);
  const Doubles base = to_doubles(model.tensor(kEmbeddingName));
  const auto merged = loaded_weights(model.folder());
  CHECK(is_rounded_from(merged.at(kEmbeddingName), with_update(base, 2)));
  CHECK(to_doubles(merged.at(kHeadName)) == base);
}

TEST_CASE("the whole modules that an adapter saves replace the base's") {
  Model model(Json{{"tie_word_embeddings", true}});
  Adapter adapter;
  adapter.add(kHeadName, {Model::kVocabulary, 96}, lora_a);
  adapter.save(model.dir, {{"modules_to_save", {"lm_head"}}});
  const auto merged = loaded_weights(model.folder());
  CHECK(to_doubles(merged.at(kHeadName)) == to_doubles(adapter.tensors.back()));
  CHECK((merged.at(kEmbeddingName) == model.tensor(kEmbeddingName)));
}

TEST_CASE("a quantised matrix with an adapter becomes bf16") {
  Model model;
  CompileOptions options = host_options(3);
  options.quantize = "fp8";
  const auto stored = loaded_weights(model.folder(), options);
  model.tensors.clear();
  for (const auto& [name, tensor] : stored) model.tensors.push_back(tensor);
  model.save();
  Adapter().save(model.dir);
  ScaledTensor scaled(stored.at(kAdaptedWeight));
  scaled.scale_by(stored.at(kAdaptedWeight + "_scale"));
  Doubles base(size_t{200} * 96);
  for (i64 row = 0; row < 200; ++row) scaled.read(row, 0, std::span(base).subspan(row * 96, 96));
  const auto merged = loaded_weights(model.folder());
  CHECK(is_rounded_from(merged.at(kAdaptedWeight), with_update(base, 2)));
  CHECK(merged.at("model.layers.0.mlp.up_proj.weight").info.dtype == DType::fp8_e4m3);
}

TEST_CASE("the PEFT options that mpk does not apply are refused by name") {
  const Model model;
  const Json options = Json::parse(R"({"peft_type": "IA3", "init_lora_weights": "pissa",
    "lora_bias": true, "use_qalora": true, "layer_replication": [[0, 2]], "a_future_option": 1,
    "trainable_token_indices": [0], "alora_invocation_tokens": [5],
    "target_parameters": ["mlp.experts.down_proj"]})");
  for (const auto& [key, value] : options.items()) {
    Adapter().save(model.dir, {{key, value}});
    check_has(error_of([&] { loaded_weights(model.folder()); }), "PEFT option \"" + key);
  }
}

TEST_CASE("an adapter's part for a tower of its base is skipped") {
  Model model;
  model.tensors.push_back(
      tensor_of({"model.visual.up_proj.weight", DType::bf16, {8, 96}}, [](i64) { return 1; }));
  model.save();
  Adapter adapter;
  adapter.save(model.dir);
  const Reply expected = short_reply(model.folder());
  adapter.add("model.visual.up_proj.lora_A.weight", {kLoraRank, 96}, lora_a);
  adapter.save(model.dir);
  CHECK((short_reply(model.folder()) == expected));
}

TEST_CASE("an adapter that does not fit its config or its base is refused") {
  const Model model;
  const auto refusal = [&] { return error_of([&] { loaded_weights(model.folder()); }); };
  for (const auto& [changes, message] :
       {std::pair{R"({"r": 8})", "its lora_B is f32 [200, 4]"},
        {R"({"use_dora": true})", "lora_magnitude_vector is missing"},
        {R"({"target_modules": ["q_proj"]})", "left out"},
        {R"({"exclude_modules": ["mlp.up_proj"]})", "left out"},
        {R"({"layers_to_transform": [0]})", "left out"},
        {R"({"rank_pattern": {"(": 4}})", "not a regular expression"},
        {R"({"lora_alpha": "8"})", "must be numbers"}}) {
    Adapter().save(model.dir, Json::parse(changes));
    check_has(refusal(), message);
  }
  Adapter adapter;
  adapter.add("transformer.h.0.up_proj.lora_A.weight", {kLoraRank, 96}, lora_a);
  adapter.save(model.dir);
  check_has(refusal(), "the base has no such matrix");
  std::filesystem::rename(model.dir / "adapter_model.safetensors", model.dir / "adapter_model.bin");
  check_has(refusal(), "adapter_model.bin is a pickle");
}

}  // namespace mpk::test
