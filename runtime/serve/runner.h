// Runs a model's tables: writes a step's sequences into their ports, and reads their tokens.
#pragma once

#include <deque>

#include "mpk/generator.h"
#include "runtime/checkpoint/checkpoint.h"
#include "runtime/serve/port_block.h"
#include "runtime/serve/sequence.h"
#include "tasks/sampling/choose/params.h"

namespace mpk {

/// What to do with one row's logits.
struct Sampling {
  float temperature = 0;
  int top_k = 0;
  float top_p = 1, min_p = 0;
  u32 seed = 0;
  int slot = -1;  ///< Of the marks that it reads and counts its token in, if any.
  choose::Penalties penalties = {};
  int top_logprobs = -1;  ///< From 0 on, it reports log probabilities:
  int target = -1;        ///< that of this token, or else of the chosen one.
};

/// One sequence's share of a step. In a decode table it has one token and one sample.
struct StepPart {
  std::span<const int> tokens;
  int position = 0;  ///< Of the first of them.
  std::span<const int> pages, window_pages;
  std::vector<Sampling> samples;  ///< For its last rows. A step's samples count through its parts.
  /// A decode table feeds a chosen token back unless its position would be past this,
  int last_position = 0;
  std::span<const int> stop_tokens;  ///< or it is one of these.
  int state_slot = -1;
  std::vector<StateCopy> copies = {};  ///< In a mixed table: one to start from, and some to save.
  std::span<const int> history = {};   ///< All its tokens, where drafts are to be looked up.
};

struct LaunchOptions {
  int steps = 1;
  bool keeps_logits = false;
  int least_hits = INT32_MAX;  ///< See Step.
};

/// A sample of the latest step that is to be made again, under a mask.
struct MaskedSample {
  int sample;
  int position;
  Sampling sampling;
};

class Runner {
 public:
  static constexpr int kMostSteps = 128;
  /// The step under which masked samples are found.
  static constexpr int kMaskedStep = 1;

  /// Allocates the model and loads its weights.
  Runner(const Plan& plan, const WeightSource& weights, const GeneratorOptions& options);

  /// Returns at once on a GPU. Each launch must be finished before the next.
  void launch(TableRole role, int table_rows, std::span<const StepPart> parts,
              const LaunchOptions& options = {});
  [[nodiscard]] std::span<u32> mask(int sample);
  /// Follows a launch of one step, once the masks are written.
  void launch_masked(std::span<const MaskedSample> samples);

  /// -1 if the logits were NaN, advance::kNoToken for a row that gave none, and empty if the launch
  /// has ended without it. In a verify table, each of a sequence's rows is a sample.
  std::optional<int> await_token(int step, int sample);
  /// The same for a sample with `top_logprobs`. The result lacks its token.
  std::optional<Logprobs> await_logprobs(int step, int sample, int top);
  [[nodiscard]] std::vector<float> logits(int step, int sample) const;

  /// Any thread may call it. It applies to the launch under way, or else to the next.
  void interrupt(Interrupt how = kEndAfterStep);
  /// Ends a loop after its present step, and waits for the launch. Throws if that met a fault.
  void finish();

  /// Between launches.
  void set_marks(int slot, std::span<const float> marks);
  /// The session of the latest launch, once there is one.
  [[nodiscard]] const Session& latest() const { return latest_->session; }

 private:
  struct Bound {
    Bound(const Plan& plan, Device device, const std::shared_ptr<Store>& store)
        : session(plan, {.device = device}, store), ports(session) {}
    Session session;
    PortBlock ports;
  };
  /// An output that the kernel writes to host memory, with entries for each step and sample.
  struct Mail {
    Memory memory;
    int words;  ///< Of one sample.
  };
  enum MailKind { kNextMail, kLogprobsMail, kTopIdsMail, kMailKinds };

  void bind_outputs();
  /// In a verify table, a sample stands for all of its sequence's rows.
  void write_sample(const PortBlock& ports, int step, int steps, int sample,
                    const Sampling& sampling);
  [[nodiscard]] std::span<volatile int> mail(MailKind kind, int step, int sample) const;
  /// False if the launch has ended without one of them.
  bool await(std::span<volatile int> words);
  [[nodiscard]] size_t logits_bytes() const;

  Model model_;
  Device device_;
  Stream stream_;
  std::deque<Bound> tables_;
  Bound* latest_ = nullptr;
  Bound* sampler_ = nullptr;
  std::array<Mail, kMailKinds> mail_;
  Memory interrupt_, flag_, logits_;
  std::vector<Memory> draft_logits_;
};

}  // namespace mpk
