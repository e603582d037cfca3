// Models with an FP8 KV cache.
#include "compiler/check/test_mode.h"
#include "compiler/model/import.h"
#include "compiler/ops/op.h"
#include "tests/ops/cases/cases.h"
#include "tests/support/catch.h"
#include "tests/support/model.h"

namespace mpk::test {
namespace {

CompileOptions fp8_cache_options() {
  CompileOptions options = host_options(3);
  options.kv_cache_dtype = "fp8";
  return options;
}

void add_cache_scale(Model& model, const std::string& name, const std::vector<double>& values) {
  const Value info{{"model.layers." + name, DType::f32, {std::ssize(values)}}};
  model.tensors.push_back(tensor_of(info, [&](i64 i) { return values[i]; }));
  model.save();
}

/// Of each attention layer.
std::vector<double> cache_scales(const std::string& folder, const char* field) {
  std::vector<double> scales;
  for (const Layer& layer :
       read_graph(import_model(folder, fp8_cache_options()).graph, {}).layers) {
    if (layer.op->name == "attention") scales.push_back(layer.number(field));
  }
  return scales;
}

}  // namespace

TEST_CASE("an FP8 cache takes half the memory, and changes the logits a little") {
  const Model model;
  const auto cache_bytes = [&](const CompileOptions& options) {
    size_t bytes = 0;
    const Generator generator(
        compile_model(model.folder(), options), model.folder(),
        {.device = Device::cpu, .progress = [&](const LoadProgress& p) { bytes = p.cache_bytes; }});
    return bytes;
  };
  CHECK(2 * cache_bytes(fp8_cache_options()) == cache_bytes(host_options(3)));
  const double error = model.error_of_reply(short_reply(model.folder(), fp8_cache_options()));
  CHECK(error > 2 * model.error_of_reply(short_reply(model.folder())));
  CHECK(error < 0.0625);  // E4M3 rounds by up to this share.
}

TEST_CASE("an FP8 cache has the checkpoint's scales") {
  Model model;
  CHECK(cache_scales(model.folder(), "key_scale") == std::vector{1.0, 1.0});
  add_cache_scale(model, "0.self_attn.k_scale", {0.25, 0.5});
  add_cache_scale(model, "0.self_attn.v_proj.v_scale", {0.125});
  add_cache_scale(model, "1.self_attn.kv_scale", {0x1p-12});
  CHECK(cache_scales(model.folder(), "key_scale") == std::vector{0.5, 0x1p-12});
  CHECK(cache_scales(model.folder(), "value_scale") == std::vector{0.125, 0x1p-12});
  // The last scale clips nearly everything, and a 16-bit cache has no use for it.
  CHECK(model.error_of_reply(short_reply(model.folder(), fp8_cache_options())) > 0.125);
  CHECK(short_reply(model.folder()) == short_reply(Model().folder()));

  add_cache_scale(model, "1.self_attn.k_scale", {0});
  check_has(error_of([&] { cache_scales(model.folder(), "key_scale"); }),
            "a scale must be positive");
}

TEST_CASE("a family may have other names for the layers with those scales") {
  Model model;
  add_cache_scale(model, "1.self_attn.k_scale", {0.25});
  Json family = read_json_object(shipped("families/qwen3"));
  family["tensors"] = {{{"rename", "model.layers.*.k_scale"}, {"to", "blocks.*.k_scale"}}};
  family["weights"]["blocks.{i}.unread"] = {{"shape", {1}}};
  CompileOptions options = fp8_cache_options();
  options.family = model.dir.put("family.json", family.dump());
  const Json graph = parse_json(import_model(model.folder(), options).graph);
  CHECK(graph["dims"]["fp8_key_scale"] == Json{1, 0.25});
}

TEST_CASE("layers that share an FP8 cache share its scales") {
  Model model(Json::parse(R"({"architectures": ["Gemma4ForCausalLM"], "num_hidden_layers": 4,
    "layer_types": ["sliding_attention", "full_attention", "sliding_attention", "full_attention"],
    "num_kv_shared_layers": 2, "global_head_dim": 128, "hidden_size_per_layer_input": 0})"));
  add_cache_scale(model, "0.self_attn.k_scale", {0.25});
  add_cache_scale(model, "1.self_attn.k_scale", {0.5});
  CHECK(cache_scales(model.folder(), "key_scale") == std::vector{0.25, 0.5, 0.25, 0.5});
  CHECK(short_reply(model.folder(), fp8_cache_options()).tokens.size() == 1);
}

TEST_CASE("a wrong use of an FP8 cache is refused") {
  const Json good =
      Json::parse(with_fp8_cache(attention_case({64, 1, 1, 1, 1, 1, 0, false}), 1, 1).json);
  for (const auto& [place, value, message] :
       std::vector<std::tuple<const char*, Json, const char*>>{
           {"/state/both/shape/2", 64, "[1, 64, 128]"},
           {"/state/both/dtype", "bf16", "must be fp8_e4m3"},
           {"/state/both/dtype", "fp4_e2m1", "state cannot be fp4_e2m1"},
           {"/layers/0/key_scale", 0, "a positive number"},
           {"/layers/1",
            {{"op", "cast"}, {"input", "both"}, {"dtype", "f32"}, {"output", "a"}},
            "only be the kv_cache"}}) {
    Json graph = good;
    graph[Json::json_pointer(place)] = value;
    check_has(error_of([&] { read_graph(graph.dump(), {}); }), message);
  }
  CompileOptions options = fp8_cache_options();
  check_has(error_of([&] { compile_text(good.dump(), options); }), "only a checkpoint");
  options.kv_cache_dtype = "int8";
  check_has(error_of([&] { compile_model(Model().folder(), options); }), R"(cannot be "int8")");
}

}  // namespace mpk::test
