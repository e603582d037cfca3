// A checkpoint's tensors, under the names and in the shapes that its family's graph has.
#pragma once

#include <functional>

#include "runtime/checkpoint/layouts.h"

namespace mpk {

class Checkpoint {
 public:
  /// `folder` may hold an adapter, which is merged. `base` is as for `base_folder`.
  Checkpoint(const std::filesystem::path& folder, const std::filesystem::path& base,
             const LoadSettings& settings);

  /// In the form that layouts.h describes.
  [[nodiscard]] const LazyTensors& tensors() const { return tensors_; }
  [[nodiscard]] bool has(const std::string& name) const { return tensors_.contains(name); }
  [[nodiscard]] const TensorInfo& info(const std::string& name) const;
  [[nodiscard]] HostTensor tensor(const std::string& name) const;

  /// Whether it stores anything but 16- and 32-bit floats, or any scales.
  [[nodiscard]] bool is_quantised() const { return quantised_; }
  /// Whether most of the floats that it stores are f16.
  [[nodiscard]] bool is_f16() const { return f16_; }
  /// Whether its config ties two tensors that it holds with different values.
  [[nodiscard]] bool tied_tensors_differ() const;

  /// Throws unless the decoder has exactly these tensors, in these shapes.
  void check_holds(const std::vector<TensorInfo>& weights) const;

 private:
  [[nodiscard]] bool are_equal(const std::string& one, const std::string& other) const;

  std::string folder_;
  LazyTensors tensors_;
  std::map<std::string, std::string> ties_;  ///< From a tensor to the one that it may repeat.
  bool tied_ = false, quantised_ = false, f16_ = false;
};

/// Gives a weight's values in the type that is asked for. In place of codes it may give floats to
/// quantise, and is then not asked for their scales.
using WeightSource = std::function<HostTensor(const TensorInfo&)>;

/// Checks at once that the folder holds the model that the plan was compiled for. A matrix
/// that only the plan has narrow comes as it is stored.
WeightSource checkpoint_weights(const std::filesystem::path& folder,
                                const std::filesystem::path& base, std::string_view settings,
                                const std::vector<TensorInfo>& weights);

}  // namespace mpk
