// The tokens that end a model's reply.
#pragma once

#include <filesystem>
#include <vector>

namespace mpk {

/// The EOS ids of config.json and generation_config.json, and the ids of the tokens that the
/// tokenizer's files call `eos_token` or `eot_token`. In ascending order. An adapter has its own
/// and those of its base, which `base_folder` finds.
std::vector<int> read_stop_tokens(const std::filesystem::path& folder,
                                  const std::filesystem::path& base = {});

/// All that `read_stop_tokens` may read in the folder.
std::vector<std::filesystem::path> stop_token_files(const std::filesystem::path& folder);

}  // namespace mpk
