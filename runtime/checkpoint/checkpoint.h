// A folder as transformers saves it.
#pragma once

#include <functional>

#include "runtime/checkpoint/layouts.h"

namespace mpk {

/// ModelOpt's older exports say how they are quantised in a file of its own.
constexpr const char* kSchemeFile = "hf_quant_config.json";

/// The mapped tensors of model.safetensors, or of the shards that its index names.
class Checkpoint {
 public:
  explicit Checkpoint(const std::filesystem::path& folder);

  /// Whether the folder has any weights.
  static bool exists(const std::filesystem::path& folder);
  /// All that mpk may read in the folder.
  static std::vector<std::filesystem::path> files(const std::filesystem::path& folder);

  /// In the form that layouts.h describes.
  [[nodiscard]] const std::map<std::string, PiecedTensor>& tensors() const { return tensors_; }
  [[nodiscard]] bool has(const std::string& name) const { return tensors_.contains(name); }
  [[nodiscard]] const TensorInfo& info(const std::string& name) const;
  [[nodiscard]] HostTensor tensor(const std::string& name) const;

  /// Throws unless it holds exactly these tensors, in these shapes.
  void check_holds(const std::vector<TensorInfo>& weights) const;

 private:
  std::string folder_;
  std::map<std::string, PiecedTensor> tensors_;
};

// The two tensors that a config may tie.
constexpr const char* kEmbeddingName = "model.embed_tokens.weight";
constexpr const char* kHeadName = "lm_head.weight";

/// Gives a weight's values in the type that is asked for.
using WeightSource = std::function<HostTensor(const TensorInfo&)>;

/// Checks at once that the folder holds the model that the plan was compiled for. A matrix
/// that only the plan has narrow is quantised.
WeightSource checkpoint_weights(const std::filesystem::path& folder,
                                const std::filesystem::path& base, std::string_view settings,
                                const std::vector<TensorInfo>& weights);

/// The folder with the config and the weights: `folder` itself, unless it holds only an adapter.
/// Then it is `base`, or if that is empty the folder that the adapter names.
std::filesystem::path base_folder(const std::filesystem::path& folder,
                                  const std::filesystem::path& base);

}  // namespace mpk
