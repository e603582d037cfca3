// From a checkpoint's folder to its family's graph.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "compiler/model/drafter.h"
#include "mpk/compiler.h"
#include "tasks/common/base.h"

namespace mpk {

/// A recurrent model has slots for this many saved states. A larger cache adds more, up to this
/// many for each sequence of the batch.
constexpr i64 kLeastSavedStates = 2;
constexpr i64 kTokensPerSavedState = 4096;

struct ImportedModel {
  /// The family's graph in one piece, with the config as its dims. Its inputs are `tokens`,
  /// `positions` and `pages`, and its output is `logits`.
  std::string graph;
  std::string settings;   ///< What `checkpoint_weights` needs to load a checkpoint for it.
  bool looks_up = false;  ///< It drafts tokens from each sequence's own.
  std::optional<Drafter> drafter = std::nullopt;
};

/// The longest window of the layers that use the pages of a window, or 0.
int window_of(const Graph& graph);
/// The room that one sequence needs in those pages, at most.
i64 window_tokens(int window, i64 context);

/// The most tokens in a sequence that the model is made for.
i64 context_limit(const std::filesystem::path& folder, const CompileOptions& options);

/// The folder needs no weights, unless it is quantised.
ImportedModel import_model(const std::filesystem::path& folder, const CompileOptions& options);

/// Today's `settings` for a plan of mpk 0.1, from its own and the name of its graph.
std::string upgrade_settings(std::string_view old_settings, std::string_view graph_name);

}  // namespace mpk
