// Which files and tensors of a folder are loaded. Each expectation is what transformers does.
#include <filesystem>

#include "compiler/check/reference.h"
#include "runtime/io/safetensors.h"
#include "tests/support/catch.h"
#include "tests/support/model.h"

namespace mpk::test {
namespace {

const Json kTiedHead{{"tie_word_embeddings", true}};

void edit_index(const Model& model, const Json& changes) {
  Json index = read_json_object(model.dir / "model.safetensors.index.json");
  index["weight_map"].merge_patch(changes);
  std::ignore = model.dir.put("model.safetensors.index.json", index.dump());
}

void store_as_f16(Model& model, const std::string& enlarged, double factor) {
  for (HostTensor& tensor : model.tensors) {
    const Doubles values = to_doubles(tensor);
    const double own = tensor.info.name.ends_with(enlarged) ? factor : 1;
    tensor = tensor_of({tensor.info.name, DType::f16, tensor.info.shape},
                       [&](i64 i) { return values[i] * own; });
  }
  model.save();
}

CompileOptions in_dtype(const char* dtype) {
  CompileOptions options = host_options(3);
  options.dtype = dtype;
  return options;
}

}  // namespace

TEST_CASE("an index names the shards, and they say which tensors there are") {
  Model untied;
  untied.config.update(kTiedHead);
  untied.save();
  edit_index(untied, {{kHeadName, nullptr}});
  CHECK((loaded_weights(untied.folder()).at(kHeadName) == untied.tensor(kHeadName)));

  const Model tied(kTiedHead);
  const auto expected = loaded_weights(tied.folder());
  edit_index(tied, {{kHeadName, "a.safetensors"}});
  CHECK((loaded_weights(tied.folder()) == expected));
}

TEST_CASE("transformers_weights comes before model.safetensors, and that before the index") {
  Model model;
  const auto save_with_head = [&](const char* file, int seed) {
    std::vector<HostTensor> tensors = model.tensors;
    HostTensor head = random_data(seed)({model.tensor(kHeadName).info});
    std::erase(tensors, model.tensor(kHeadName));
    tensors.push_back(head);
    save_safetensors(model.dir / file, tensors);
    return head;
  };
  const auto head_with = [&](const Json& named) {
    model.config["transformers_weights"] = named;
    model.save();
    return loaded_weights(model.folder()).at(kHeadName);
  };
  const HostTensor usual = save_with_head("model.safetensors", 8);
  const HostTensor other = save_with_head("other.safetensors", 9);
  CHECK((head_with(nullptr) == usual));
  CHECK((head_with("other.safetensors") == other));
  CHECK((head_with("model.safetensors.index.json") == model.tensor(kHeadName)));
  check_has(error_of([&] { head_with("absent.safetensors"); }), "absent.safetensors");
}

TEST_CASE("a tied matrix may be stored under either name") {
  Model model(kTiedHead);
  const auto expected = loaded_weights(model.folder());
  model.tensor(kEmbeddingName).info.name = kHeadName;
  model.save();
  CHECK((loaded_weights(model.folder()) == expected));

  model.config["tie_word_embeddings"] = false;
  model.save();
  check_has(error_of([&] { loaded_weights(model.folder()); }), "embed_tokens.weight\" is missing");
}

TEST_CASE("the prefixes that wrappers add to names, or leave off, change nothing") {
  Model model;
  const auto expected = loaded_weights(model.folder());
  const std::vector<HostTensor> plain = model.tensors;
  // What precedes each name, and what replaces its "model.".
  for (const auto& [outer, inner] : {std::pair{"", ""},
                                     {"model.", "model."},
                                     {"module.", "model."},
                                     {"_orig_mod.module.", "model."},
                                     {"base_model.model.", "model."},
                                     {"language_model.", "model."},
                                     {"", "model.language_model."}}) {
    CAPTURE(outer, inner);
    model.tensors = plain;
    for (HostTensor& tensor : model.tensors) {
      std::string& name = tensor.info.name;
      if (name.starts_with("model.")) name.replace(0, 6, inner);
      name.insert(0, outer);
    }
    model.save();
    CHECK((loaded_weights(model.folder()) == expected));
  }
  model.tensors.push_back(expected.at(kEmbeddingName));
  model.save();
  check_has(error_of([&] { loaded_weights(model.folder()); }), "in two forms");
}

TEST_CASE("tensors outside the decoder are skipped, but an extra one inside it is refused") {
  Model model;
  const auto expected = loaded_weights(model.folder());
  const auto add = [&](const std::string& name, DType type) {
    model.tensors.push_back(tensor_of({name, type, {4}}, [](i64) { return 1; }));
    model.save();
  };
  for (const char* name : {"score.weight", "v_head.summary.bias", "mtp.layers.0.mlp.up_proj.weight",
                           "model.layers.0.self_attn.rotary_emb.inv_freq"})
    add(name, DType::f32);
  add("model.vision_tower.position_ids", DType::i32);
  CHECK((loaded_weights(model.folder()) == expected));
  for (const std::string name : {"lm_head.bias", "model.layers.1.mlp.up_proj.bias"}) {
    add(name, DType::f32);
    check_has(error_of([&] { loaded_weights(model.folder()); }), name + "\" is unexpected");
    model.tensors.pop_back();
  }
}

TEST_CASE("pickled weights are refused with the command that converts them") {
  for (const std::string name : {"pytorch_model.bin", "pytorch_model.bin.index.json"}) {
    const Model model;
    std::ignore = model.dir.put(name, "");
    CHECK(loaded_weights(model.folder()).size() == model.tensors.size());
    std::filesystem::remove(model.dir / "model.safetensors.index.json");
    const std::string error = error_of([&] { loaded_weights(model.folder()); });
    check_has(error, name + " is a pickle");
    check_has(error, "save_pretrained");
  }
}

TEST_CASE("an f16 checkpoint that overflows runs in bf16") {
  Model model;
  store_as_f16(model, "post_attention_layernorm.weight", 1000);
  CHECK(loaded_weights(model.folder()).at(kHeadName).info.dtype == DType::f16);
  check_has(error_of<Error>([&] { short_reply(model.folder()); }), "bf16");
  CHECK(model.error_of_reply(short_reply(model.folder(), in_dtype("bf16"))) < 0.02);
}

TEST_CASE("a dtype that cannot hold the weights is refused") {
  Model model;
  CHECK(loaded_weights(model.folder(), in_dtype("f16")).at(kHeadName).info.dtype == DType::f16);
  HostTensor& head = model.tensor(kHeadName);
  head = tensor_of(head.info, [](i64) { return 1e5; });
  model.save();
  check_has(error_of([&] { loaded_weights(model.folder(), in_dtype("f16")); }), "f16 cannot hold");
  check_has(error_of([&] { loaded_weights(model.folder(), in_dtype("f32")); }), "bf16 or f16");
}

}  // namespace mpk::test
