// A compiled language model: several tables over one set of weights and one KV cache.
#pragma once

#include "runtime/plan/plan_data.h"

namespace mpk {

constexpr int kMaxSequences = 64;
constexpr int kLookupDrafts = 7;
/// Starts the names of a drafter's tensors and dims.
constexpr const char* kDraftScope = "draft.";
/// The key of a model's settings that has its drafter's.
constexpr const char* kDraftSettings = "draft";

/// Of CompileOptions::draft.
inline bool names_folder(const std::string& draft) {
  return !draft.empty() && draft != "lookup" && draft != "mtp" && draft != "none";
}

/// The tensors through which a runner talks to a model's tables.
namespace port {

constexpr const char* kTokens = "tokens";        ///< For each row.
constexpr const char* kPositions = "positions";  ///< For each sequence: that of its first row.
constexpr const char* kPages = "pages";
constexpr const char* kWindowPages = "window_pages";  ///< For the layers that have a window.
/// Of a recurrent model. In a mixed table, each slot is followed by copies, as `delta_net` has
/// them.
constexpr const char* kStateSlots = "state_slots";
// Of a mixed table.
constexpr const char* kRowStarts = "row_starts";
constexpr const char* kSampleRows = "sample_rows";  ///< The rows after which to choose a token,
constexpr const char* kSamplePositions = "sample_positions";  ///< and their positions.
// Of a decode table.
constexpr const char* kLastPositions = "last_positions";
constexpr const char* kStopTokens = "stop_tokens";
constexpr const char* kGoesOn = "goes_on";
constexpr const char* kHistory = "history";  ///< For lookup: each sequence's tokens.
constexpr const char* kLeastHits = "least_hits";
// For each token to choose or, where drafts are checked, for each sequence.
constexpr const char* kTemperature = "temperature";
constexpr const char* kTopK = "top_k";
constexpr const char* kTopP = "top_p";
constexpr const char* kSeed = "seed";
constexpr const char* kMinP = "min_p";
constexpr const char* kPenalties = "penalties";
constexpr const char* kSlots = "slots";
constexpr const char* kMask = "mask";  ///< Only the sampler's table has it.
constexpr const char* kTargets = "targets";
constexpr const char* kTopCounts = "top_counts";
constexpr const char* kLogprobs = "logprobs";
constexpr const char* kTopIds = "top_ids";
constexpr const char* kLogits = "logits";
constexpr const char* kNext = "next";
/// State that all tables share, with a slot for each sequence of the batch.
constexpr const char* kMarks = "marks";

}  // namespace port

struct ModelLimits {
  int batch;    ///< Sequences in one step.
  int context;  ///< Tokens in one sequence.
  int pool_pages;
  int vocabulary;
  int drafts = 0;         ///< In a round of speculation, or 0 without a drafter.
  bool looks_up = false;  ///< They come from the sequence's own tokens.
  /// Of recurrent state, which cannot be cut back: for the sequences, and for saved copies. 0 if
  /// the model has none.
  int state_slots = 0;
  bool has_mtp = false;  ///< The drafter is part of the model's own checkpoint.
  /// The longest window of the layers that give their old pages back, or 0, and their pool.
  int window = 0, window_pages = 0;

  /// Whether a smaller model, or the checkpoint's MTP head, drafts.
  [[nodiscard]] bool has_drafter() const { return drafts > 0 && !looks_up; }
  /// Whether a sequence can go on from any of its earlier tokens.
  [[nodiscard]] bool cuts_back() const { return state_slots == 0 && window == 0; }
  /// The rows of a mixed step that can have logits. Scoring a prompt needs them for all its rows.
  [[nodiscard]] int samples() const { return greater(batch, 32); }
  /// The most sequences whose drafts a step checks.
  [[nodiscard]] int drafting_batch() const {
    return drafts == 0 ? 0 : lesser(batch, 32 / (drafts + 1));
  }
  /// Each of those has a page past the pool's, for the drafts that run past its own pages.
  [[nodiscard]] int all_pages() const { return pool_pages + drafting_batch(); }
  [[nodiscard]] int table_pages() const;
  /// Whether a decode table of this many rows looks drafts up, to end its loop when they would pay.
  [[nodiscard]] bool watches(int rows) const { return looks_up && rows <= 8; }
};

/// The most pages that a window and a chunk of these many tokens lie in. 0 without a window.
int window_span(int window, int chunk);

enum class TableRole {
  /// One row for each sequence. It feeds its tokens back, so one launch can run many steps.
  decode,
  /// Any number of rows for each sequence: chunks of prompts beside single tokens.
  mixed,
  /// Chooses from the logits of the latest step again, under masks that were not ready for that.
  sampler,
  /// As a decode table, but each step drafts tokens, checks them, and keeps those that are right.
  /// Its rows count sequences.
  verify,
};

constexpr bool loops(TableRole role) {
  return role == TableRole::decode || role == TableRole::verify;
}

/// The tensors of a table, besides the model's own state and weights. With a drafter, a verify
/// table has that one's logits as further outputs.
struct Ports {
  std::vector<TensorInfo> inputs, states, outputs;
};
Ports ports_of(TableRole role, int rows, const ModelLimits& limits);

struct ModelTable {
  TableRole role;
  Plan plan;

  [[nodiscard]] int rows() const { return plan.batch(); }
};

struct Model {
  std::string graph;     ///< In one piece, from tokens to logits. The tables are cut from it.
  std::string settings;  ///< What `checkpoint_weights` needs to load a checkpoint for it.
  ModelLimits limits{};
  /// The first decodes a whole batch, and is what a Plan of the model shows.
  std::vector<ModelTable> tables;

  /// The table of this role with the fewest rows that are enough, or else with the most.
  [[nodiscard]] size_t find_table(TableRole role, int rows) const;

  /// Throws unless each table has the ports of its role.
  static Plan wrap(Model model);
  /// Null for the plan of a graph.
  static const Model* find(const Plan& plan) { return plan.model_.get(); }
  /// Throws for the plan of a graph.
  static const Model& of(const Plan& plan);
};

/// The plan with `change(table)` in place of each of its tables. A graph has one.
template <class Change>
Plan change_tables(const Plan& plan, Change change) {
  if (Model::find(plan) == nullptr) return change(plan);
  Model model = Model::of(plan);
  for (ModelTable& table : model.tables) table.plan = change(table.plan);
  return Model::wrap(std::move(model));
}

}  // namespace mpk
