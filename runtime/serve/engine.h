#pragma once

#include <deque>

#include "runtime/checkpoint/checkpoint.h"
#include "runtime/serve/feed.h"

namespace mpk {

/// Generator's inside: a model's plans on one store, and the launches that advance its sequences.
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
  struct Runner {
    Runner(const Plan& plan, Device device, const std::shared_ptr<Store>& store)
        : session(plan, {.device = device}, store), feed(session) {}
    Session session;
    Feed feed;
  };

  /// One launch of the decode loop.
  struct Flight {
    Runner& runner;
    std::vector<Sequence*> rows;
    Loop loop;
    std::vector<int> failed;  ///< Sequences whose logits were NaN.
  };

  Runner& find_runner(Duty duty, int rows);
  Runner& find_decoder();
  Runner& find_prefiller(int tokens);
  void prefill(const OnToken& on_token);
  void decode(Runner& runner, std::vector<Sequence*> rows, int steps, const OnToken& on_token);
  void receive(Flight& flight, const OnToken& on_token);
  /// kNoToken if the launch ended without it.
  int await_token(Flight& flight, int step, int row);
  volatile int& interrupted() { return *reinterpret_cast<volatile int*>(mailbox_.data()); }

  Device device_;
  Stream stream_;
  Sequences sequences_;
  std::deque<Runner> runners_;
  const Session* latest_ = nullptr;
  Memory mailbox_;  ///< The flag that interrupts a loop, then its outbox.
};

}  // namespace mpk
