// The inputs and outputs of a model's graph, which a launch's sequences are written into.
#pragma once

#include "runtime/executor/session.h"
#include "runtime/serve/sequences.h"

namespace mpk {

/// What a family's graph calls the result of its last repeat.
constexpr const char* kHiddenName = "x";

/// What one of a model's plans does.
enum class Duty {
  decode,   ///< From each sequence's last token to its next.
  prefill,  ///< From a chunk of a prompt to its hidden rows.
  head,     ///< From the last of those rows to the first new token.
};
Duty duty_of(const PlanData& plan);

/// Throws unless the plan and its companions have the tensors of a model's graph.
ModelLimits read_model_limits(const PlanData& plan);

/// All of a plan's small tensors lie in one block, so that a launch starts with one copy.
class Feed {
 public:
  /// Binds the session's inputs and outputs.
  explicit Feed(Session& session);

  /// Describes some tokens of a sequence to the prefill plan.
  void set_prefill(const Sequence& sequence, int count);
  /// Describes the sequence in one row to a decode plan.
  void set_row(int row, const Sequence& sequence);
  void upload(Stream stream);
  /// Gives the head one of the rows that a prefill plan made.
  void take_hidden(const Feed& prefill, int row, Stream stream);

  /// The device's part of a loop, with logits kept for up to `kept_steps` steps.
  Loop make_loop(int kept_steps);
  /// The logits of one row in one of those steps.
  std::vector<float> logits(int step, int row, Stream stream) const;

 private:
  template <class T>
  T* host(const std::string& name) {
    return reinterpret_cast<T*>(host_.data() + offsets_.at(name));
  }
  template <class T>
  [[nodiscard]] T* device(const std::string& name) const {
    return reinterpret_cast<T*>(device_.data() + offsets_.at(name));
  }
  void set_sequence(int row, const Sequence& sequence);

  Session& session_;
  std::map<std::string, size_t> offsets_;
  i64 table_pages_ = 0;
  std::vector<char> host_;
  Memory device_, hidden_, logits_;
};

}  // namespace mpk
