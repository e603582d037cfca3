// The layouts that weights take when they are bound.
#pragma once

#include "mpk/tensor.h"
#include "runtime/plan/table.h"

namespace mpk {

/// The smallest buffer that holds the packed weight.
Buffer packed_buffer(const Packing& packing, const TensorInfo& weight);

/// Whether the packing makes sense for this weight, and stays inside the buffer.
bool packing_fits(const Packing& packing, const TensorInfo& weight, const Buffer& buffer);

/// Packs a bias or a gain. Both pointers are in host memory.
void pack_vector(const Packing& packing, const TensorInfo& weight, const void* from, char* to);

}  // namespace mpk
