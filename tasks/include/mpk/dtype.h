#pragma once

namespace mpk {

/// The element type of a tensor. Plans store these numbers.
enum class DType { bf16 = 1, f16 = 2, f32 = 3, i32 = 4 };

}  // namespace mpk
