// The ways in which libraries store quantised matrices and experts, brought to one form:
//
//   NAME.weight           a matrix, or the codes of one; the experts of a layer as one stack
//   NAME.weight_scale     its scales
//   NAME.weight_scale_2   its tensor scale
#pragma once

#include "runtime/io/safetensors.h"

namespace mpk {

constexpr const char* kScalesSuffix = "_scale";
constexpr const char* kTensorScaleSuffix = "_scale_2";

/// A tensor whose bytes are those of its pieces, which stay in their files until it is read.
struct PiecedTensor {
  TensorInfo info;
  std::vector<HostTensor> pieces;

  [[nodiscard]] HostTensor read() const;
};

using TensorFiles = std::map<std::string, std::shared_ptr<const Safetensors>>;

/// Leaves out what serves only to quantise activations or the cache, which stay 16-bit here.
std::map<std::string, PiecedTensor> in_common_form(const TensorFiles& files);

}  // namespace mpk
