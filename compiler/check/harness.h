#pragma once

#include "compiler/check/data.h"
#include "runtime/executor/session.h"

namespace mpk {

/// Plays the caller: a session together with buffers for its inputs and outputs.
class Harness {
 public:
  Harness(const Plan& plan, const SessionOptions& options);

  [[nodiscard]] const Graph& graph() const { return graph_; }
  [[nodiscard]] Session& session() { return session_; }

  /// Binds every weight and state, and fills every input.
  void load(const DataSource& data);
  /// Gives the state back its values from before a run.
  void load_state(const DataSource& data);
  /// Fills outputs, their guard bytes and the activations with NaN, then runs to the end.
  void run(int live_rows);
  /// The same, but with a launch for each operation, after which it calls `visit`.
  void run_by_operation(int live_rows, const std::function<void(const Operation&)>& visit);

  [[nodiscard]] std::vector<HostTensor> outputs() const;
  /// Whether an output's guard bytes, and its bytes from `live_bytes` on, still hold the poison.
  [[nodiscard]] bool untouched(size_t output, size_t live_bytes) const;
  /// One of the values that an operation computes, if its buffer has not been reused since.
  [[nodiscard]] HostTensor result_of(const Operation& operation, ValueId id, int operand) const;

 private:
  void bind(Buffer::Kind kind, const std::vector<ValueId>& ids, const DataSource& data);
  void poison();

  Graph graph_;
  Session session_;
  std::vector<Memory> inputs_, outputs_;
};

}  // namespace mpk
