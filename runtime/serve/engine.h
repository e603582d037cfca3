// Runs the scheduler's steps, and passes on the tokens that they choose.
#pragma once

#include "runtime/serve/runner.h"
#include "runtime/serve/scheduler.h"

namespace mpk {

/// Use it from one thread at a time, but for `interrupt`.
class Engine {
 public:
  /// The token lacks its sequence's number.
  using OnToken = std::function<void(Sequence&, Token)>;

  Engine(const Plan& plan, const WeightSource& weights, const GeneratorOptions& options);

  [[nodiscard]] Scheduler& scheduler() { return scheduler_; }
  [[nodiscard]] const Session& latest() const { return runner_.latest(); }

  /// Makes one launch. A sequence's own trouble ends it with its `error`; a fault of the device is
  /// thrown, and leaves each sequence at its last accepted token.
  void run(const Step& step, const OnToken& on_token);
  void interrupt(Interrupt how) { runner_.interrupt(how); }

 private:
  /// A part of a step that chooses a token.
  struct Chooser {
    Sequence* sequence;
    int sample;
    bool masked;
    int rows;  ///< More than one if it has drafts.
  };

  StepPart part_of(const Step::Part& part, const Step& step);
  void lose_state(Sequence& sequence) const;
  void choose_masked(std::span<const Chooser> choosers);
  void receive_scores(const Step& step, std::span<const StepPart> parts);
  /// False if the launch has ended without it.
  bool receive_tokens(const Chooser& chooser, int step, const OnToken& on_token);
  bool pass_on(const Chooser& chooser, int step, int row, int id, const OnToken& on_token);

  ModelLimits limits_;
  Runner runner_;
  Scheduler scheduler_;
};

}  // namespace mpk
