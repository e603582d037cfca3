// The layouts that weights take when they are bound.
#pragma once

#include <vector>

#include "mpk/tensor.h"
#include "runtime/plan/table.h"
#include "tasks/gemm/linear/pack.h"

namespace mpk {

/// Some rows of a tensor, counted through all its matrices. `data` points at the first of them.
struct RowRange {
  const char* data;
  i64 first, count;
};

/// The smallest buffer that holds the packed weight.
Buffer packed_buffer(const Packing& packing, const TensorInfo& weight);

/// Whether the packing makes sense for this weight, and stays inside the buffer.
bool packing_fits(const Packing& packing, const TensorInfo& weight, const Buffer& buffer);

/// Packs a bias, a gain, line scales or NaN marks. Both pointers are in host memory. For the marks
/// of a weight that is known to be finite, `from` may be null.
void pack_vector(const Packing& packing, const TensorInfo& weight, const void* from, char* to);

/// The jobs that pack these rows of a matrix, or of a stack, into the whole buffer.
std::vector<linear::PackJob> matrix_jobs(const Packing& packing, const TensorInfo& weight,
                                         const RowRange& rows, char* to);

/// The job that packs the span scales or zeros of one matrix of a stack, from all of them, which
/// are in host memory. If they need rearranging first, its source is kept in `rows`.
linear::PackJob scales_job(const Packing& packing, const TensorInfo& scales, int matrix,
                           const char* from, char* to, std::vector<char>& rows);

}  // namespace mpk
