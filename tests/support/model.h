#pragma once

#include "mpk/generator.h"
#include "runtime/io/json.h"
#include "tests/support/graphs.h"

namespace mpk::test {

constexpr const char* kEmbeddingName = "model.embed_tokens.weight";
constexpr const char* kHeadName = "lm_head.weight";

struct Reply;

/// A small Qwen3 checkpoint with random weights, in a temporary folder.
struct Model {
  /// `changes` go into its config.
  explicit Model(const Json& changes = Json::object());

  /// Writes the config and the tensors, in two shards.
  void save() const;
  [[nodiscard]] std::string folder() const { return dir / ""; }
  [[nodiscard]] HostTensor& tensor(const std::string& name);

  /// The float64 reference's logits after each of these tokens.
  [[nodiscard]] std::vector<double> reference(const std::vector<int>& tokens) const;
  /// The relative L2 distance of a `short_reply` from the reference.
  [[nodiscard]] double error_of_reply(const Reply& reply) const;

  static constexpr int kVocabulary = 1003;
  TempDir dir;
  Json config;
  std::vector<HostTensor> tensors;
};

std::vector<int> random_tokens(int count, int seed);

struct Reply {
  std::vector<int> tokens;
  std::vector<double> logits;
  Finish finish = Finish::not_yet;
  bool operator==(const Reply&) const = default;
};

using Replies = std::map<int, Reply>;  ///< By sequence.

/// A callback for Generator::run.
std::function<void(const Token&)> add_to(Replies& replies);
/// Runs until no reply goes on.
Replies finish_replies(Generator& generator);

/// The first token and its logits, from the host executor, for the prompt 4, 5, 6.
Reply short_reply(const std::string& folder, const CompileOptions& options = host_options(3));

/// The weights that a checkpoint gives its plan, by name. The reference quantises them.
std::map<std::string, HostTensor> loaded_weights(const std::string& folder,
                                                 const CompileOptions& options = host_options(3));

}  // namespace mpk::test
