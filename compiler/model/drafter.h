// From a drafter's folder to the parts that it adds to a model's tables.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "compiler/graph/graph.h"
#include "runtime/io/json.h"

namespace mpk {

/// Each sequence's latest token, and then its drafts.
constexpr const char* kDrafted = "drafted";

/// Its own names start with kDraftScope.
struct Drafter {
  int drafts;
  Json declarations;  ///< Its "dims", "weights" and "state".
  Json taps;          ///< Layers that start each of the model's, and collect its residual streams.
  Json absorb;        ///< Layers that turn those into the drafter's keys and values.
  Json propose;       ///< Layers that give kDrafted.
  Json settings;      ///< In the form that LoadSettings reads.
  bool is_mtp = false;  ///< Its weights are in the model's own checkpoint.

  /// Has a model's graph fill the drafter's caches, ahead of this entry of its "layers".
  void absorb_in(Json& graph, int entry) const;
};

/// Throws if the drafter was made for another model. The folder needs no weights.
Drafter import_drafter(const std::filesystem::path& folder, const Graph& target);

/// The model's own head for multi-token prediction, which the drafter of this name computes. None
/// if the folder has weights, but not that head's.
std::optional<Drafter> import_mtp(const std::string& name, const std::filesystem::path& folder,
                                  const Graph& target);

/// The names of the logits that a graph draws drafts from, in order.
std::vector<std::string> draft_logits(const Graph& graph);

}  // namespace mpk
