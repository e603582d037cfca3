#pragma once

#include "runtime/plan/model.h"
#include "runtime/serve/sequence.h"

namespace mpk {

/// What one launch computes.
struct Step {
  /// A sequence's next `rows` tokens that are not cached.
  struct Part {
    Sequence* sequence;
    int rows;

    /// Whether a new token follows them.
    [[nodiscard]] bool chooses() const { return sequence->cached + rows == sequence->length(); }
    /// The last rows, that need logits in a mixed table.
    [[nodiscard]] int samples() const {
      if (sequence->scores_prompt() && sequence->cached + 1 < sequence->prompt_end) return rows;
      return chooses() ? 1 : 0;
    }
  };

  TableRole role = TableRole::decode;
  int table_rows = 0;  ///< The least that its table must have.
  std::vector<Part> parts;
  int steps = 1;  ///< How often a decode table may run.
  /// With lookup, drafts pay once this many sequences' latest tokens were drafted rightly.
  int least_hits = INT32_MAX;
};

}  // namespace mpk
