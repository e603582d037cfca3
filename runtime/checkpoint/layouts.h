// The ways in which libraries store quantised matrices, brought to one form:
//
//   NAME              a matrix or a stack of matrices, or their codes
//   NAME_scale        its scales
//   NAME_scale_2      its tensor scale
//   NAME_zero_point   the zero points of integers
//   NAME_order        the input's column that each column of integers meets
#pragma once

#include <array>
#include <functional>

#include "runtime/checkpoint/folder.h"
#include "runtime/checkpoint/settings.h"

namespace mpk {

constexpr const char* kScalesSuffix = "_scale";
constexpr const char* kTensorScaleSuffix = "_scale_2";
constexpr const char* kZeroPointsSuffix = "_zero_point";
constexpr const char* kOrderSuffix = "_order";

/// A tensor that goes with a matrix's codes, and the key by which a graph names it there.
struct Companion {
  const char* suffix;
  const char* key;
};
constexpr std::array<Companion, 4> kCompanions{{{kScalesSuffix, "scales"},
                                                {kTensorScaleSuffix, "tensor_scale"},
                                                {kZeroPointsSuffix, "zero_points"},
                                                {kOrderSuffix, "order"}}};

/// A tensor whose bytes stay in their files, and are not rearranged, until it is read.
struct LazyTensor {
  TensorInfo info;
  std::function<std::shared_ptr<const char[]>()> data;
  /// An element, or one much like it, at little cost. It means nothing for a narrow tensor.
  std::function<float(i64)> peek = [](i64) { return 0.F; };

  static LazyTensor of(const HostTensor& tensor);
  [[nodiscard]] HostTensor read() const { return {info, data()}; }
};

using LazyTensors = std::map<std::string, LazyTensor>;

/// Throws if the name is taken.
void add_tensor(LazyTensors& tensors, const std::string& name, LazyTensor tensor);

/// Whether a name is that of a companion of one of these tensors.
bool is_companion(const LazyTensors& tensors, const std::string& name);

/// The decoder's tensors, under the family's names. Leaves out what serves only to quantise
/// activations or the cache, which stay 16-bit here. `scheme` is the config's quantization_config.
LazyTensors in_common_form(TensorFiles files, const Json& scheme, const LoadSettings& settings);

}  // namespace mpk
