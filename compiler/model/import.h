// From a checkpoint's folder to its family's graph.
#pragma once

#include <filesystem>
#include <string>

#include "mpk/compiler.h"
#include "tasks/common/base.h"

namespace mpk {

struct ImportedModel {
  /// The family's graph in one piece, with the config as its dims. Its inputs are `tokens`,
  /// `positions` and `pages`, and its output is `logits`.
  std::string graph;
  std::string settings;  ///< What `checkpoint_weights` needs to load a checkpoint for it.
};

/// The most tokens in a sequence that the model is made for.
i64 context_limit(const std::filesystem::path& folder, const CompileOptions& options);

/// The folder needs no weights, unless it is quantised.
ImportedModel import_model(const std::filesystem::path& folder, const CompileOptions& options);

}  // namespace mpk
