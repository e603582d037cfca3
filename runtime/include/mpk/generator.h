#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>

#include "mpk/executor.h"

namespace mpk {

/// A model's memory on its device, and how much of the checkpoint has arrived.
struct LoadProgress {
  std::size_t weight_bytes = 0;
  std::size_t cache_bytes = 0;
  std::size_t activation_bytes = 0;
  double done = 0;  ///< From 0, reported before anything is allocated, to 1.
};

struct GeneratorOptions {
  Device device = Device::automatic;
  Stream stream = nullptr;
  std::function<void(const LoadProgress&)> progress = nullptr;
  std::filesystem::path base = {};  ///< As in CompileOptions.
  /// As in CompileOptions. A plan that was compiled with a drafter's folder needs one.
  std::string draft = {};
};

/// One turn of a sequence.
struct Request {
  /// Follows all that the sequence holds already. It may be empty, to let a reply go on.
  std::vector<int> prompt = {};
  int max_new = 32;
  float temperature = 0;  ///< 0 is greedy.
  int top_k = 0;          ///< 0 is all.
  float top_p = 1;
  std::uint64_t seed = 0;
  bool stop_at_eos = true;
  bool keep_logits = false;

  float min_p = 0;  ///< The least probability, as a share of the likeliest token's.
  /// Divides the positive logits, and multiplies the negative ones, of all the sequence's tokens.
  float repetition_penalty = 1;
  float presence_penalty = 0;   ///< Is taken from the logit of each token in the reply,
  float frequency_penalty = 0;  ///< and this for each time that it is there.
  /// Added before the penalties. Minus infinity forbids a token.
  std::map<int, float> logit_bias = {};
  std::vector<int> first_suppressed = {};        ///< These cannot start the reply.
  std::vector<std::vector<int>> bad_words = {};  ///< These runs of tokens are never completed.
  int no_repeat_ngram = 0;                       ///< No run of this many tokens comes twice.
  std::vector<int> stop_tokens = {};             ///< They end the reply as EOS ids do.
  int min_new = 0;  ///< No token that ends the reply is chosen before it has this many.
  /// Reports each token's log probability, and that of up to 20 of the likeliest.
  std::optional<int> logprobs = std::nullopt;
  /// Called once before each token, while the step runs, with the reply's previous token. To
  /// forbid token i, it clears bit i % 32 of word i / 32. If it throws, the reply ends.
  std::function<void(std::optional<int> previous, std::span<std::uint32_t> mask)> constraint =
      nullptr;
};

/// Of the model's own logits, before any penalty or temperature.
struct Logprobs {
  int token = 0;
  float logprob = 0;
  std::vector<std::pair<int, float>> top = {};  ///< The likeliest first.
};

enum class Finish {
  not_yet,
  eos,     ///< The token is one of the checkpoint's EOS ids, or of `stop_tokens`.
  length,  ///< The reply has `max_new` tokens, or the context is full.
};

struct Token {
  int sequence;
  int id;
  Finish finish;
  std::span<const float> logits;       ///< With `keep_logits`. Valid during the callback.
  const Logprobs* logprobs = nullptr;  ///< With `logprobs`. The same holds.
};

class Conversations;

/// Generates tokens for a batch of sequences. Use it from one thread at a time, except `cancel`.
class Generator {
 public:
  /// Takes a plan from `compile_model`, and the weights and EOS ids from a checkpoint's folder.
  Generator(const Plan& plan, const std::filesystem::path& checkpoint,
            const GeneratorOptions& options = {});
  Generator(Generator&&) noexcept;
  Generator& operator=(Generator&&) noexcept;
  ~Generator();

  /// Starts an empty sequence, and returns its number. At most the plan's batch can be open.
  int open();
  /// Frees a sequence and its part of the KV cache.
  void close(int sequence);

  /// Starts a reply, and reserves all the cache that it can need. If it throws, nothing has
  /// changed.
  void submit(int sequence, const Request& request);

  /// Works on all replies for a bounded time, and calls `on_token` as their tokens arrive. Returns
  /// whether any reply goes on. `on_token` may call `cancel`, but nothing else of this object.
  ///
  /// If a sequence's logits are NaN, its reply ends and this throws RunError. The others go on in
  /// the next call.
  bool run(const std::function<void(const Token&)>& on_token);

  /// Ends a sequence's reply after the last token that was passed on. Any thread may call it.
  void cancel(int sequence) noexcept;

 private:
  std::unique_ptr<Conversations> conversations_;
};

}  // namespace mpk
