// Generator's inside: numbered sequences that keep their cache from turn to turn.
#pragma once

#include <mutex>

#include "runtime/serve/engine.h"

namespace mpk {

class Conversations {
 public:
  Conversations(const Plan& plan, const WeightSource& weights, std::vector<int> stop_tokens,
                const GeneratorOptions& options);

  // As Generator's.
  int open();
  void close(int number);
  void submit(int number, const Request& request);
  bool run(const std::function<void(const Token&)>& on_token);
  void cancel(int number) noexcept;

  /// Forgets all but the first `length` tokens of a sequence that is between replies.
  void truncate(int number, int length);
  /// Of its latest reply.
  const Passes& passes(int number);
  void set_drafting(Drafting::Mode mode) { engine_.scheduler().drafting().mode = mode; }
  [[nodiscard]] const Session& latest() const { return engine_.latest(); }

 private:
  struct Slot {
    int number = -1;  ///< Of an open one.
    const Scheduler::Shared sequence = std::make_shared<Sequence>();
  };

  Sequence& find(int number);
  [[nodiscard]] int open_count() const;

  ModelLimits limits_;
  std::vector<int> stop_tokens_;
  Engine engine_;
  /// A sequence's place is its number modulo the size, so a closed number is not valid again.
  std::array<Slot, kMaxSequences> slots_;
  int next_number_ = 0;
  std::mutex numbering_;  ///< Keeps a number's sequence from changing under `cancel`.
};

/// Throws what submitting the request would, even to an idle model.
void check_request(const ModelLimits& limits, const Request& request);

}  // namespace mpk
