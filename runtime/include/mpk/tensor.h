#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "mpk/dtype.h"

namespace mpk {

using Shape = std::vector<std::int64_t>;

/// A dense, row-major tensor, without its data.
struct TensorInfo {
  std::string name;
  DType dtype = DType::bf16;
  Shape shape;

  [[nodiscard]] std::size_t elements() const;
  [[nodiscard]] std::size_t bytes() const;
  bool operator==(const TensorInfo&) const = default;
};

}  // namespace mpk
