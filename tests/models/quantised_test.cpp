// Quantised checkpoints, and those with experts.
#include <utility>

#include "compiler/check/reference.h"
#include "compiler/check/test_mode.h"
#include "tests/support/catch.h"
#include "tests/support/model.h"

namespace mpk::test {
namespace {

const Json kExperts{{"architectures", {"Qwen3MoeForCausalLM"}},
                    {"num_experts", 4},
                    {"num_experts_per_tok", 2},
                    {"moe_intermediate_size", 40},
                    {"mlp_only_layers", {0}}};
const std::string kUp = "model.layers.1.mlp.up_proj.weight";

CompileOptions in_mode(const std::string& mode) {
  CompileOptions options = host_options(3);
  options.quantize = mode;
  return options;
}

Plan plan_of(const Model& model, const std::string& mode = "") {
  return compile_model(model.folder(), in_mode(mode));
}

Reply reply_of(const Model& model, const std::string& mode = "") {
  return short_reply(model.folder(), in_mode(mode));
}

/// Replaces the checkpoint with what loading it in this mode gives.
void store_quantised(Model& model, const std::string& mode) {
  model.tensors.clear();
  for (const auto& [name, tensor] : loaded_weights(model.folder(), in_mode(mode)))
    model.tensors.push_back(tensor);
  model.config["quantization_config"] = {{"quant_method", "fp8"}};
  model.save();
}

void rename(HostTensor& tensor, std::string_view from, std::string_view to) {
  const size_t at = tensor.info.name.find(from);
  if (at != std::string::npos) tensor.info.name.replace(at, from.size(), to);
}

}  // namespace

TEST_CASE("each mode quantises to within its step, and loads again as a checkpoint") {
  // The bound is half the widest step of each format, as a share of the value.
  for (const auto& [mode, bound] :
       {std::pair{"fp8", 1.0 / 16}, {"fp6", 1.0 / 16}, {"nvfp4", 0.25}, {"mxfp4", 0.25}}) {
    CAPTURE(mode);
    Model model;
    const Doubles original = to_doubles(model.tensor(kUp));
    const Reply expected = reply_of(model, mode);
    store_quantised(model, mode);
    CHECK((reply_of(model) == expected));
    CHECK(model.tensor(kHeadName).info.dtype == DType::bf16);

    ScaledTensor stored(model.tensor(kUp));
    for (const HostTensor& tensor : model.tensors) {
      if (tensor.info.name.starts_with(kUp + kScalesSuffix)) stored.scale_by(tensor);
    }
    Doubles values(original.size());
    for (i64 row = 0; row < 200; ++row)
      stored.read(row, 0, std::span(values).subspan(row * 96, 96));
    CHECK(compare(values, original, 96).relative_l2() < bound);
    check_has(error_of([&] { plan_of(model, "fp8"); }), "quantised already");
  }
}

TEST_CASE("a layer left alone stays 16-bit, and a missing scale is an error") {
  Model model;
  const HostTensor wide = model.tensor(kUp);
  store_quantised(model, "fp8");
  std::erase_if(model.tensors,
                [](const HostTensor& t) { return t.info.name == kUp + kScalesSuffix; });
  model.save();
  check_has(error_of([&] { reply_of(model); }), kUp + "_scale\" is missing");
  model.tensor(kUp) = wide;
  for (HostTensor& tensor : model.tensors) rename(tensor, "_scale", "_scale_inv");
  model.save();
  CHECK(model.error_of_reply(reply_of(model)) < 0.02);
}

TEST_CASE("a narrow embedding is refused as such, tied or not") {
  Model model(Json{{"tie_word_embeddings", GENERATE(false, true)}});
  HostTensor& codes = model.tensor(kEmbeddingName);
  codes = tensor_of({kEmbeddingName, DType::fp8_e4m3, codes.info.shape}, [](i64) { return 1; });
  model.tensors.push_back(
      tensor_of({codes.info.name + kScalesSuffix, DType::f32, {1}}, [](i64) { return 1; }));
  model.save();
  check_has(error_of([&] { plan_of(model); }), R"(embed_tokens.weight" is fp8_e4m3, but must be)");
}

TEST_CASE("other schemes and modes are refused by name") {
  Model model;
  check_has(error_of([&] { plan_of(model, "int3"); }), R"(quantise to "int3")");
  store_quantised(model, "fp8");
  for (const auto& [scheme, message] :
       {std::pair{R"({"quant_method": "hqq"})", R"(method "hqq")"},
        {R"({"quant_method": "gptq", "bits": 8})", "weight bits 8"},
        {R"({"quant_method": "gptq", "checkpoint_format": "marlin"})", R"(format "marlin")"},
        {R"({"quant_method": "gptq", "rotation": "hadamard"})", R"(rotation "hadamard")"},
        {R"({"quant_method": "awq", "version": "gemv"})", R"(version "gemv")"},
        {R"({"quant_method": "fp8", "weight_block_size": [64, 64]})", "block [64,64]"},
        {R"({"quant_method": "modelopt", "quant_algo": "W4A16_AWQ"})", "W4A16_AWQ"},
        {R"({"quant_method": "compressed-tensors", "format": "int-quantized"})",
         R"(format "int-quantized")"}}) {
    model.config["quantization_config"] = Json::parse(scheme);
    model.save();
    check_has(error_of([&] { plan_of(model); }), message);
  }
}

TEST_CASE("a quantization_config beside plain tensors is stale") {
  Model model;
  const Reply plain = reply_of(model);
  const Reply quantised = reply_of(model, "fp8");
  for (const char* method : {"bitsandbytes", "awq", "fp8"}) {
    model.config["quantization_config"] = {{"quant_method", method}};
    model.save();
    CHECK((reply_of(model) == plain));
  }
  CHECK((reply_of(model, "fp8") == quantised));
  model.config["quantization_config"]["transform_config"] = {{"config_groups", 1}};
  model.save();
  check_has(error_of([&] { plan_of(model); }), "transform_config");
  model.config["quantization_config"] = {{"quant_method", "bitnet"},
                                         {"quantization_mode", "online"}};
  model.save();
  check_has(error_of([&] { plan_of(model); }), R"(method "bitnet")");
}

TEST_CASE("fbgemm_fp8 is FP8 with a scale for each row") {
  Model model;
  store_quantised(model, "fp8");
  const Reply expected = reply_of(model);
  model.config["quantization_config"] = {{"quant_method", "fbgemm_fp8"},
                                         {"activation_scale_ub", 1200}};
  model.tensors.push_back(tensor_of({"model.layers.1.mlp.up_proj.input_scale_ub", DType::f32, {1}},
                                    [](i64) { return 1200; }));
  model.save();
  CHECK((reply_of(model) == expected));
}

TEST_CASE("experts load alike one by one and stacked, plain and quantised") {
  for (const char* mode : {"", "nvfp4"}) {
    CAPTURE(mode);
    Model model(kExperts);
    const Reply expected = reply_of(model, mode);
    if (*mode != 0) store_quantised(model, mode);
    CHECK(model.error_of_reply(expected) < 0.02);
    for (const HostTensor& tensor : std::exchange(model.tensors, {})) {
      if (tensor.info.name.find(".experts.") == std::string::npos) {
        model.tensors.push_back(tensor);
        continue;
      }
      for (int e = 0; e < 4; ++e) {
        HostTensor& one = model.tensors.emplace_back(tensor);
        one.info.shape.erase(one.info.shape.begin());
        one.data = {tensor.data, tensor.data.get() + e * tensor.info.bytes() / 4};
        if (one.info.shape.empty()) one.info.shape = {1};
        rename(one, ".experts.", ".experts." + std::to_string(e) + ".");
      }
    }
    model.save();
    CHECK((reply_of(model) == expected));
    std::erase_if(model.tensors,
                  [](const HostTensor& t) { return t.info.name.ends_with(".2.up_proj.weight"); });
    model.save();
    check_has(error_of([&] { reply_of(model); }), "expert 2 of");
  }
}

}  // namespace mpk::test
