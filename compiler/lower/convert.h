#pragma once

#include "compiler/lower/work.h"

namespace mpk {

/// Emits a copy of a value, times any scales, in the given float type. A `whole` copy has all its
/// rows however few are live.
ValueId convert(Lowering& lowering, ValueId value, DType type, const std::string& label,
                bool whole = false);

/// A copy of a value in this type, whose column k is the value's column `order[k]`.
ValueId reorder(Lowering& lowering, ValueId value, ValueId order, DType type,
                const std::string& label);

}  // namespace mpk
