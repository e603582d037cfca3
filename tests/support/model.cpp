#include "tests/support/model.h"

#include <algorithm>

#include "compiler/check/reference.h"
#include "compiler/check/test_mode.h"
#include "compiler/model/import.h"
#include "runtime/checkpoint/checkpoint.h"
#include "runtime/plan/model.h"
#include "tests/support/quantise.h"

namespace mpk::test {

Model::Model(const Json& changes)
    : config(Json::parse(R"({
    "architectures": ["Qwen3ForCausalLM"], "hidden_size": 96, "intermediate_size": 200,
    "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64,
    "vocab_size": 1003, "max_position_embeddings": 640, "rope_theta": 10000})")) {
  config.update(changes);
  std::ignore = dir.put("config.json", config.dump());
  const Plan plan = compile_model(folder(), host_options(1));
  const WeightSource weights = random_weights(plan);
  for (const TensorInfo& weight : plan.weights()) tensors.push_back(weights(weight));
  save();
}

void Model::save() const {
  Json index;
  std::array<std::vector<HostTensor>, 2> shards;
  for (size_t i = 0; i < tensors.size(); ++i) {
    shards[i % 2].push_back(tensors[i]);
    index["weight_map"][tensors[i].info.name] = i % 2 == 0 ? "a.safetensors" : "b.safetensors";
  }
  save_safetensors(dir / "a.safetensors", shards[0]);
  save_safetensors(dir / "b.safetensors", shards[1]);
  std::ignore = dir.put("model.safetensors.index.json", index.dump());
  std::ignore = dir.put("config.json", config.dump());
}

HostTensor& Model::tensor(const std::string& name) {
  return *std::ranges::find(tensors, name, [](const HostTensor& t) { return t.info.name; });
}

std::vector<double> Model::reference(const std::vector<int>& tokens) const {
  const Plan plan = compile_model(folder(), host_options(1));
  const Graph graph = read_graph(mpk::Model::of(plan).graph, {{"batch", std::ssize(tokens)}});
  const Checkpoint checkpoint(folder(), {}, LoadSettings(mpk::Model::of(plan).settings));
  const DataSource data = [&](const Value& value) {
    if (value.kind == Value::weight) return checkpoint.tensor(value.name);
    return tensor_of(value, [&](i64 i) { return value.name == "tokens" ? tokens[i] : 0; });
  };
  return evaluate(graph, data, {graph.outputs[0]}).at(graph.outputs[0]);
}

double Model::error_of_reply(const Reply& reply) const {
  const Doubles expected = reference({4, 5, 6});
  return compare(reply.logits, std::span(expected).last(kVocabulary), kVocabulary).relative_l2();
}

std::vector<int> random_tokens(int count, int seed) {
  std::vector<int> tokens(count);
  for (int i = 0; i < count; ++i)
    tokens[i] = static_cast<int>(1 + random_bits(seed, i) % (Model::kVocabulary - 1));
  return tokens;
}

std::function<void(const Token&)> add_to(Replies& replies) {
  return [&replies](const Token& token) {
    Reply& reply = replies[token.sequence];
    reply.tokens.push_back(token.id);
    reply.logits.insert(reply.logits.end(), token.logits.begin(), token.logits.end());
    reply.finish = token.finish;
  };
}

Replies finish_replies(Generator& generator) {
  Replies replies;
  while (generator.run(add_to(replies))) {
  }
  return replies;
}

Reply short_reply(const std::string& folder, const CompileOptions& options) {
  Generator generator(compile_model(folder, options), folder,
                      {.device = Device::cpu, .base = options.base});
  generator.submit(generator.open(), {.prompt = {4, 5, 6}, .max_new = 1, .keep_logits = true});
  return finish_replies(generator).at(0);
}

std::map<std::string, HostTensor> loaded_weights(const std::string& folder,
                                                 const CompileOptions& options) {
  const std::vector<TensorInfo> weights = compile_model(folder, options).weights();
  const WeightSource source =
      checkpoint_weights(folder, options.base, import_model(folder, options).settings, weights);
  std::map<std::string, HostTensor> tensors;
  for (const auto& [name, form] : quantised_forms(weights)) {
    if (name != form.codes.name) continue;
    const HostTensor given = source(form.codes);
    if (!is_float(given.info.dtype)) continue;
    for (const HostTensor& part : reference_quantise(given, form)) tensors[part.info.name] = part;
  }
  for (const TensorInfo& weight : weights) {
    if (!tensors.contains(weight.name)) tensors[weight.name] = source(weight);
  }
  return tensors;
}

}  // namespace mpk::test
