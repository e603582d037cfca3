#include "runtime/checkpoint/folder.h"

#include <set>

#include "runtime/io/fail.h"

namespace mpk {
namespace {

namespace fs = std::filesystem;

constexpr const char* kSingleFile = "model.safetensors";
constexpr const char* kIndexFile = "model.safetensors.index.json";
constexpr const char* kAdapterFile = "adapter_model.safetensors";
constexpr std::string_view kIndexEnding = ".safetensors.index.json";

/// A file that `source` names.
fs::path file_in(const fs::path& folder, const Json& name, const fs::path& source) {
  const fs::path path =
      fs::path(name.is_string() ? name.get<std::string>() : "").lexically_normal();
  if (path.empty() || path.is_absolute() || *path.begin() == "..")
    fail("{}: {} is not the name of a file in its folder", source.string(),
         to_text(name).substr(0, 100));
  return folder / path;
}

/// The one file with the weights, or their index. Empty if there is neither.
fs::path weights_entry(const fs::path& folder) {
  const fs::path config = folder / kModelConfigFile;
  const Json named = is_there(config) ? read_json_object(config)["transformers_weights"] : Json();
  if (!named.is_null()) {
    fs::path path = file_in(folder, named, config);
    if (path.extension() != ".safetensors" && !path.string().ends_with(kIndexEnding))
      fail(R"({}: "transformers_weights" must name safetensors, or their index)", config.string());
    return path;
  }
  for (const char* name : {kSingleFile, kIndexFile}) {
    if (is_there(folder / name)) return folder / name;
  }
  return {};
}

std::set<fs::path> shards_of(const fs::path& folder, const fs::path& entry) {
  if (!entry.string().ends_with(kIndexEnding)) return {entry};
  const Json map = read_json_object(entry)["weight_map"];
  if (!map.is_object()) fail("{}: it has no \"weight_map\"", entry.string());
  std::set<fs::path> shards;
  for (const Json& name : std::set<Json>(map.begin(), map.end()))
    shards.insert(file_in(folder, name, entry));
  return shards;
}

/// Reading a pickle can run any code, so the user converts it with `program`.
void refuse_pickle(const fs::path& folder, const char* name, std::string_view program) {
  if (!is_there(folder / name)) return;
  std::string argument;
  for (const char letter : folder.string())
    argument += letter == '\'' ? R"('\'')" : std::string(1, letter);
  fail(R"({} is a pickle. Convert it: python -c "{}" '{}')", (folder / name).string(), program,
       argument);
}

void refuse_pickled_weights(const fs::path& folder) {
  for (const char* name : {"pytorch_model.bin", "pytorch_model.bin.index.json"}) {
    refuse_pickle(folder, name,
                  "import sys, transformers as t; d = sys.argv[1]; "
                  "t.AutoModelForCausalLM.from_pretrained(d, dtype='auto').save_pretrained(d)");
  }
}

bool is_adapter_only(const fs::path& folder) { return has_adapter(folder) && !has_weights(folder); }

fs::path named_base(const fs::path& folder) {
  const Json name = read_json_object(folder / kAdapterConfigFile)["base_model_name_or_path"];
  return name.is_string() ? name.get<std::string>() : "";
}

}  // namespace

bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

Json outer_or_text_key(const Json& config, const char* key) {
  return get(config, key, get(get(config, "text_config"), key));
}

Json quantization_config(const fs::path& folder) {
  return outer_or_text_key(read_json_object(folder / kModelConfigFile), "quantization_config");
}

bool has_weights(const fs::path& folder) { return !weights_entry(folder).empty(); }

bool has_adapter(const fs::path& folder) { return is_there(folder / kAdapterConfigFile); }

fs::path base_folder(const fs::path& folder, const fs::path& base) {
  if (!is_adapter_only(folder)) {
    if (std::error_code ignored; !base.empty() && !fs::equivalent(folder, base, ignored))
      fail("a base was given, but {} does not hold only an adapter", folder.string());
    return folder;
  }
  if (!base.empty()) return base;
  refuse_pickled_weights(folder);
  fs::path named = named_base(folder);
  if (std::error_code ignored; !fs::is_directory(named, ignored)) {
    fail(
        "{} holds only an adapter, and its base {} is not a folder here: give that folder as "
        "--base",
        folder.string(), quote(named.string()));
  }
  return named;
}

TensorFiles open_weights(const fs::path& folder) {
  const fs::path entry = weights_entry(folder);
  if (entry.empty()) {
    refuse_pickled_weights(folder);
    fail("{} has no weights: it has neither {} nor {}", folder.string(), kSingleFile, kIndexFile);
  }
  // As in transformers, an index only names the shards, and the last one with a tensor wins.
  TensorFiles files;
  for (const fs::path& shard : shards_of(folder, entry)) {
    const auto file = std::make_shared<Safetensors>(shard);
    for (const std::string& name : file->names()) files[name] = file;
  }
  return files;
}

Safetensors open_adapter(const fs::path& folder) {
  if (!is_there(folder / kAdapterFile)) {
    refuse_pickle(folder, "adapter_model.bin",
                  "import sys, torch, safetensors.torch as s; f = sys.argv[1] + '/adapter_model'; "
                  "s.save_file(torch.load(f + '.bin', 'cpu'), f + '.safetensors')");
  }
  return Safetensors(folder / kAdapterFile);
}

std::vector<fs::path> checkpoint_files(const fs::path& folder) {
  std::vector<fs::path> files{folder / kAdapterConfigFile, folder / kAdapterFile};
  for (const fs::path& place : {folder, is_adapter_only(folder) ? named_base(folder) : folder}) {
    for (const char* name : {kModelConfigFile, kSingleFile, kIndexFile, kSchemeFile})
      files.push_back(place / name);
    const fs::path entry = weights_entry(place);
    if (!is_there(entry)) continue;
    files.push_back(entry);
    for (const fs::path& shard : shards_of(place, entry)) files.push_back(shard);
  }
  return files;
}

}  // namespace mpk
