// Runs one of a model's tables: writes a step's sequences into its ports, and reads their tokens.
#pragma once

#include "runtime/executor/session.h"
#include "runtime/plan/model.h"

namespace mpk {

/// How to choose a token.
struct Sampling {
  float temperature = 0;
  int top_k = 0;
  float top_p = 1;
  u32 seed = 0;
};

/// One sequence's share of a step.
struct StepPart {
  std::span<const int> tokens;  ///< One, for a decode table.
  int position = 0;             ///< Of the first of them.
  std::span<const int> pages;
  /// To choose the token that follows them. A decode table needs it.
  std::optional<Sampling> sampling;
  /// A decode table feeds a chosen token back unless its position would be past this,
  int last_position = 0;
  std::span<const int> stop_tokens;  ///< or it is one of these.
};

struct LaunchLimits {
  int steps = 1;     ///< The most. Only a decode table can run several.
  int slice_ms = 0;  ///< No step but the first starts after this time.
  bool keeps_logits = false;
};

class Runner {
 public:
  static constexpr int kMostSteps = 256;

  Runner(const ModelTable& table, Device device, Stream stream,
         const std::shared_ptr<Store>& store);

  [[nodiscard]] Session& session() { return session_; }

  /// Returns at once on a GPU. Each launch must be finished before the next.
  void launch(std::span<const StepPart> parts, const LaunchLimits& limits);
  /// The token of one of the parts that choose one, counted in their order. It is negative if the
  /// logits were NaN, and empty if the launch has ended without it.
  std::optional<int> await_token(int step, int sample);
  [[nodiscard]] std::vector<float> logits(int step, int sample) const;
  /// Ends a loop after its present step, and waits for the launch. Throws if that met a fault.
  void finish();

 private:
  template <class T>
  T* staged(const char* port) {
    return reinterpret_cast<T*>(staging_.data() + offsets_.at(port));
  }
  /// Returns the live rows and samples.
  LiveItems write(std::span<const StepPart> parts);
  void write_sample(int sample, const StepPart& part, int end_row);
  void upload();
  void reserve_logits(int steps);
  [[nodiscard]] volatile int* mail() const {
    return reinterpret_cast<volatile int*>(mailbox_.data());
  }

  Session session_;
  Stream stream_;
  bool decodes_;
  TensorInfo logits_info_;
  int sequences_;
  i64 table_pages_ = 0;
  /// All inputs lie in one block, so that they take one copy. Ports that are state follow them.
  std::map<std::string, size_t> offsets_;
  size_t input_bytes_ = 0;
  std::vector<std::pair<TensorInfo, char*>> states_;
  Memory staging_, inputs_, logits_, flag_;
  Memory mailbox_;  ///< What interrupts a loop, and then each step's tokens, in host memory.
};

}  // namespace mpk
