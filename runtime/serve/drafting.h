// Decides when a launch drafts. For a sequence alone that follows from its tokens, and not from
// where earlier launches happened to end, so its bits repeat.
#pragma once

#include "runtime/serve/step.h"

namespace mpk {

class Drafting {
 public:
  /// Benchmarks set the last two.
  enum class Mode { where_it_pays, never, always };

  Drafting() = default;
  explicit Drafting(const Model& model);

  /// May turn a step of a decode table into one of a verify table, and may allow it fewer steps.
  void decide(Step& step) const;

  Mode mode = Mode::where_it_pays;

 private:
  [[nodiscard]] bool lookup_pays(Step& step, double cost) const;
  [[nodiscard]] bool drafter_pays(Step& step, double cost) const;

  ModelLimits limits_{};
  std::vector<double> costs_;  ///< Of a round, in plain steps, for one sequence and so on.
};

}  // namespace mpk
