// The tensors that make up each narrow matrix of a model.
#pragma once

#include <map>

#include "runtime/io/tensor.h"

namespace mpk {

/// Of a matrix, or a stack of them.
struct QuantisedForm {
  TensorInfo codes, scales;
  std::optional<TensorInfo> tensor_scale;

  /// The scales, and then any tensor scale.
  [[nodiscard]] std::vector<TensorInfo> all_scales() const;
};

/// The forms among a plan's weights, by the name of each of their tensors.
std::map<std::string, QuantisedForm> quantised_forms(const std::vector<TensorInfo>& weights);

}  // namespace mpk
