// An input holds a family file, a config.json and perhaps a drafter's config. They are imported
// together, and a small model is compiled too.
#include "compiler/model/import.h"
#include "runtime/io/fail.h"
#include "runtime/io/file.h"
#include "tests/fuzz/targets.h"
#include "tests/support/graphs.h"

namespace mpk::test {
namespace {

constexpr const char* kSmallConfig = R"({
  "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2,
  "num_key_value_heads": 1, "head_dim": 32, "vocab_size": 100, "max_position_embeddings": 256,
  "num_experts": 4, "num_local_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64,
  "shared_expert_intermediate_size": 64, "vocab_size_per_layer_input": 100,
  "linear_num_key_heads": 1, "linear_num_value_heads": 2, "full_attention_interval": 2})";
constexpr const char* kSmallDrafters = R"([
  {"architectures": ["Qwen3DSparkModel"], "target_layer_ids": [0], "block_size": 3,
   "mask_token_id": 9, "markov_rank": 64, "num_hidden_layers": 1},
  {"architectures": ["LlamaForCausalLMEagle3"], "draft_vocab_size": 50, "num_hidden_layers": 1,
   "eagle_aux_hidden_state_layer_ids": [0, 1, 1]}])";

void fuzz_family(std::string_view text) {
  static const TempDir kModel;
  static const TempDir kDrafter;
  const Json input = parse_json(text);
  if (!input.contains("family") || !input.contains("config")) return;
  CompileOptions options = host_options(2, {{"context", 64}});
  options.family = kModel.put("family.json", to_text(input["family"]));
  kModel.put("config.json", to_text(input["config"]));
  if (input.contains("drafter")) {
    kDrafter.put("config.json", to_text(input["drafter"]));
    options.draft = kDrafter / "";
  }
  const ImportedModel model = import_model(kModel / "", options);
  const auto is_quick = [](const std::string& graph) {
    return is_small(read_graph(graph, {}), 100, 1 << 18);
  };
  if (is_quick(model.graph)) must_verify([&] { return compile_model(kModel / "", options); });
}

void write_families(const std::filesystem::path& folder) {
  const auto write = [&](const Json& input) {
    const std::string text = to_text(input);
    write_file(folder / std::to_string(checksum(text)), {text});
  };
  for (const auto& file : std::filesystem::directory_iterator(MPK_SOURCE_DIR "/graphs/families")) {
    Json input{{"family", read_json_object(file)}, {"config", Json::parse(kSmallConfig)}};
    for (const Json& type : input["family"]["architectures"]) {
      input["config"]["model_type"] = type;
      write(input);
    }
    if (file.path().stem() != "qwen3") continue;
    for (const Json& own : Json::parse(kSmallDrafters)) {
      input["drafter"] = input["config"];
      input["drafter"].update(own);
      write(input);
    }
  }
}

}  // namespace

const FuzzTarget kFamilyTarget{"family", fuzz_family, write_families};

}  // namespace mpk::test
