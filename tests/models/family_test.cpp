// Family files.
#include "compiler/model/family.h"

#include <utility>

#include "compiler/graph/graph.h"
#include "compiler/model/import.h"
#include "tests/support/catch.h"
#include "tests/support/model.h"

namespace mpk::test {
namespace {

Json shipped_family(const char* name) {
  return read_json_object(shipped(std::string("families/") + name));
}

CompileOptions with_family(const Model& model, const Json& family) {
  CompileOptions options = host_options(3);
  options.family = model.dir.put("family.json", family.dump());
  return options;
}

/// Replaces some matrices with one, for which they give `runs` rows each in turn.
void fuse_matrices(Model& model, const std::string& name,
                   const std::vector<std::pair<std::string, i64>>& runs) {
  const TensorInfo first = model.tensor(runs[0].first).info;
  const auto bytes = std::make_shared<std::string>();
  for (i64 turn = 0; turn < first.shape[0] / runs[0].second; ++turn) {
    for (const auto& [part, rows] : runs)
      *bytes += model.tensor(part).bytes().substr(turn * rows * row_bytes(first),
                                                  rows * row_bytes(first));
  }
  for (const auto& run : runs)
    std::erase_if(model.tensors, [&](const HostTensor& t) { return t.info.name == run.first; });
  const Shape shape{std::ssize(*bytes) / row_bytes(first), first.shape[1]};
  model.tensors.push_back({{name, first.dtype, shape}, {bytes, bytes->data()}});
}

}  // namespace

TEST_CASE("a family file maps another config, and renames and splits tensors") {
  Model model;
  const Reply expected = short_reply(model.folder());
  for (const std::string layer : {"model.layers.0.", "model.layers.1."}) {
    fuse_matrices(model, layer + "self_attn.qkv.weight",
                  {{layer + "self_attn.q_proj.weight", 256},
                   {layer + "self_attn.k_proj.weight", 128},
                   {layer + "self_attn.v_proj.weight", 128}});
    fuse_matrices(model, layer + "mlp.both.weight",
                  {{layer + "mlp.gate_proj.weight", 1}, {layer + "mlp.up_proj.weight", 1}});
  }
  for (HostTensor& tensor : model.tensors) tensor.info.name.insert(0, "text.");
  model.config["width"] = std::exchange(model.config["hidden_size"], 1);
  model.config = {{"model_type", "mine"}, {"text_config", model.config}};
  model.config["text_config"].erase("architectures");
  model.save();
  check_has(error_of([&] { short_reply(model.folder()); }), R"("mine" is not supported)");

  Json family = shipped_family("qwen3");
  family["architectures"] = {{"MineForCausalLM", "mine"}};
  family["config_section"] = "text_config";
  family["dims"]["hidden"] = "config.width";
  family["tensors"] = Json::parse(R"([{"rename": "text.*", "to": "*"},
    {"split": "*.both.*", "to": ["*.gate_proj.*", "*.up_proj.*"], "rows": [1, 1]},
    {"split": "*.qkv.*", "to": ["*.q_proj.*", "*.k_proj.*", "*.v_proj.*"],
     "rows": ["heads*head_size", "kv_heads*head_size", "kv_heads*head_size"]}])");
  CHECK((short_reply(model.folder(), with_family(model, family)) == expected));
}

TEST_CASE("a block's condition joins those of its own layers and tensors") {
  const Model model;
  Json family = shipped_family("qwen3");
  family["dims"]["never"] = false;
  family["layers"].push_back({{"block", "head"}, {"if", "never"}, {"input", "x"}});
  CHECK((short_reply(model.folder(), with_family(model, family)) == short_reply(model.folder())));
}

TEST_CASE("the manual's example is the family file that ships") {
  const std::string page = contents(shipped("mlp").parent_path() / "../docs/families.md");
  const size_t start = page.find('{', page.find("```json"));
  CHECK(parse_json(page.substr(start, page.find("```", start) - start)) ==
        shipped_family("smollm3"));
}

TEST_CASE("each family that ships runs as its reference does, under any prefix") {
  for (const Family& family : shipped_families()) {
    CAPTURE(family.name);
    Model model({{"model_type", family.architectures.front()},
                 {"num_experts", 4},
                 {"num_experts_per_tok", 4},
                 {"moe_intermediate_size", 40},
                 {"hidden_size_per_layer_input", 24},
                 {"vocab_size_per_layer_input", 1003},
                 {"global_head_dim", 128},
                 {"no_rope_layer_interval", 2}});
    const Reply reply = short_reply(model.folder());
    CHECK(model.error_of_reply(reply) < 0.02);
    const std::vector<HostTensor> plain = model.tensors;
    for (const char* prefix : {"", "language_model."}) {
      model.tensors = plain;
      for (HostTensor& tensor : model.tensors) {
        if (tensor.info.name.starts_with("model.")) tensor.info.name.replace(0, 6, prefix);
      }
      model.save();
      CHECK((short_reply(model.folder()) == reply));
    }
  }
}

TEST_CASE("quantising reaches layers of any shape, and of gpt-oss only the experts") {
  const auto narrow_weights = [](const char* name) {
    const CompileOptions options{.quantize = "mxfp4"};
    const std::string folder = MPK_SOURCE_DIR "/graphs/models/" + std::string(name);
    const Graph graph = read_graph(import_model(folder, options).graph, {});
    return std::ranges::count(graph.values, DType::fp4_e2m1, &Value::dtype);
  };
  CHECK(narrow_weights("gpt-oss-20b") == 24 * 3);
  CHECK(narrow_weights("gemma-4-12B") == 40 * 7 + 8 * 6);
}

TEST_CASE("a borrowing layer's stored key and value matrices are skipped") {
  Json config{{"model_type", "gemma4_unified"},
              {"num_hidden_layers", 3},
              {"global_head_dim", 64},
              {"layer_types", {"full_attention", "sliding_attention", "full_attention"}}};
  Model model(config);
  model.config["num_kv_shared_layers"] = 1;
  model.save();
  const Reply with_them = short_reply(model.folder());
  const auto removed = std::erase_if(model.tensors, [](const HostTensor& tensor) {
    return tensor.info.name.starts_with("model.layers.2.self_attn.k_") ||
           tensor.info.name.starts_with("model.layers.2.self_attn.v_");
  });
  CHECK(removed == 3);
  model.save();
  CHECK((short_reply(model.folder()) == with_them));
}

TEST_CASE("a family's own head must give f32") {
  const Model model;
  Json family = shipped_family("qwen3");
  family["layers"].back() = {
      {"op", "linear"}, {"input", "n"}, {"weight", kEmbeddingName}, {"output", "logits"}};
  check_has(error_of([&] { import_model(model.folder(), with_family(model, family)); }),
            R"(family.json: its "logits" are bf16)");
}

TEST_CASE("a repeat past the limit is refused before any of its passes is read") {
  const Model model;
  Json family = shipped_family("qwen3");
  family["layers"][1]["repeat"] = 1 << 23;
  family["layers"][1]["layers"].push_back({{"op", "silu"}, {"if", "no such dim"}});
  check_has(error_of([&] { import_model(model.folder(), with_family(model, family)); }),
            "past the limit of 100000 layers");
}

TEST_CASE("a bad family file is refused with its cause") {
  const Model model;
  for (const auto& [change, message] : std::vector<std::pair<const char*, const char*>>{
           {R"({"version": 2})", "format version 2"},
           {R"({"dim": {}})", R"(did you mean "dims")"},
           {R"({"architectures": {"Qwen3ForCausalLM": null}})", "is not supported"},
           {R"({"dims": {"a": "b", "b": "a"}})", "depends on itself"},
           {R"({"dims": {"a": "hiden"}})", R"(did you mean "hidden")"},
           {R"({"dims": {"batch": 3}})", R"(cannot define the dim "batch")"},
           {R"({"dims": {"layers": 5000}})", "at most 4096 layers"},
           {R"({"refuse": {"a late layer": "i == 1 and config.head_dim"}})",
            R"(a late layer is not supported: "head_dim" is 64)"},
           {R"({"layers": [{"block": "nrom"}]})", R"(layers[0]: unknown block "nrom")"},
           {R"({"layers": [{"block": "norm"}]})", R"("name" must be a name)"},
           {R"({"layers": [{"block": "mlp", "inptu": "x"}]})", R"(did you mean "input")"},
           {R"({"weights": {"model.norm.weight": {"shape": "hidden"}}})", R"("shape" must be)"},
           {R"({"tensors": [{"rename": "a*", "to": "b"}]})", "as many *"},
           {R"({"tensors": [{"split": "a", "to": ["b", "c"], "rows": [1]}]})", "for each part"},
           {R"({"tensors": [{"drop": "a"}]})", R"(one of "ignore")"}}) {
    Json family = shipped_family("qwen3");
    family.merge_patch(Json::parse(change));
    const std::string error =
        error_of([&] { import_model(model.folder(), with_family(model, family)); });
    check_has(error, message);
    check_has(error, "family.json");
  }
}

}  // namespace mpk::test
