#pragma once

#include <deque>

#include "runtime/checkpoint/checkpoint.h"
#include "runtime/serve/runner.h"
#include "runtime/serve/sequences.h"

namespace mpk {

/// Generator's inside: a model's tables on one store, and the launches that advance its sequences.
class Engine {
 public:
  using OnToken = std::function<void(const Token&)>;

  Engine(const Plan& plan, const WeightSource& weights, std::vector<int> stop_tokens,
         const GeneratorOptions& options);

  [[nodiscard]] Sequences& sequences() { return sequences_; }
  /// The session that chose the latest token, once there is one.
  [[nodiscard]] const Session& latest() const { return *latest_; }

  /// As Generator's.
  bool run(const OnToken& on_token);

 private:
  [[nodiscard]] StepPart part_of(const Sequence& sequence, int rows) const;
  void prefill(const OnToken& on_token);
  /// Runs the parts, and passes on the tokens that `choosers` get.
  void launch(size_t table, std::span<const StepPart> parts, const std::vector<Sequence*>& choosers,
              int steps, const OnToken& on_token);
  /// Returns the sequences whose logits were NaN.
  std::vector<int> receive(Runner& runner, const std::vector<Sequence*>& choosers, int steps,
                           const OnToken& on_token);

  Model model_;
  Sequences sequences_;
  std::deque<Runner> runners_;  ///< For each table.
  const Session* latest_ = nullptr;
};

}  // namespace mpk
