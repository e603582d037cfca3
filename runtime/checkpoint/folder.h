// The files of a folder as transformers or PEFT saves it.
#pragma once

#include "runtime/io/json.h"
#include "runtime/io/safetensors.h"

namespace mpk {

constexpr const char* kModelConfigFile = "config.json";
constexpr const char* kAdapterConfigFile = "adapter_config.json";
/// ModelOpt's older exports say how they are quantised in a file of its own.
constexpr const char* kSchemeFile = "hf_quant_config.json";

/// The file that holds each stored tensor.
using TensorFiles = std::map<std::string, std::shared_ptr<const Safetensors>>;

/// A broken link counts, so that reading it gives the error.
bool is_there(const std::filesystem::path& path);

/// A key that transformers looks for at the top of a config, and then in its "text_config".
Json outer_or_text_key(const Json& config, const char* key);
/// Of the folder's config.json. Null if it has none.
Json quantization_config(const std::filesystem::path& folder);

/// Whether the folder has a model's weights in safetensors.
bool has_weights(const std::filesystem::path& folder);
bool has_adapter(const std::filesystem::path& folder);

/// The folder with the config and the weights: `folder` itself, unless it holds only an adapter.
/// Then it is `base`, or if that is empty the folder that the adapter names.
std::filesystem::path base_folder(const std::filesystem::path& folder,
                                  const std::filesystem::path& base);

TensorFiles open_weights(const std::filesystem::path& folder);
Safetensors open_adapter(const std::filesystem::path& folder);

/// All that loading its weights may read.
std::vector<std::filesystem::path> checkpoint_files(const std::filesystem::path& folder);

}  // namespace mpk
