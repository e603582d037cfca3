// The layouts that weights take when they are bound.
#pragma once

#include "mpk/tensor.h"
#include "runtime/plan/table.h"
#include "tasks/gemm/linear/pack.h"

namespace mpk {

/// The smallest buffer that holds the packed weight.
Buffer packed_buffer(const Packing& packing, const TensorInfo& weight);

/// Whether the packing makes sense for this weight, and stays inside the buffer.
bool packing_fits(const Packing& packing, const TensorInfo& weight, const Buffer& buffer);

/// Packs a bias, a gain or line scales. Both pointers are in host memory.
void pack_vector(const Packing& packing, const TensorInfo& weight, const void* from, char* to);

/// The job that packs one matrix of a stack, from the whole weight into the whole buffer.
linear::PackJob matrix_job(const Packing& packing, const TensorInfo& weight, int matrix,
                           const char* from, char* to);

/// The same for a matrix's span scales, which are in host memory. Its source is kept in `rows`.
linear::PackJob scales_job(const Packing& packing, const TensorInfo& scales, int matrix,
                           const char* from, char* to, std::vector<char>& rows);

}  // namespace mpk
