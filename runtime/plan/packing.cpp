#include "runtime/plan/packing.h"

#include <algorithm>

#include "runtime/io/tensor.h"
#include "tasks/common/numbers.h"

namespace mpk {

using linear::Interleave;

Buffer packed_buffer(const Packing& packing, const TensorInfo& weight) {
  const auto buffer = [](i64 rows, i64 pitch) { return Buffer{Buffer::weight, 0, rows, pitch}; };
  const i64 lines = round_up(i64{packing.count}, linear::kRowGroup) *
                    (packing.interleave == Interleave::none ? 1 : 2);
  switch (packing.layout) {
    case Packing::plain:
      return buffer(rows_of(weight), row_bytes(weight));
    case Packing::matrix:
      return buffer(ceil_div(columns_of(weight), linear::kBlockK), lines * linear::kLineBytes);
    case Packing::bias:
      return buffer(1, lines * 4);
    case Packing::gain:
      return buffer(1, linear::kGainHeaderBytes + round_up(row_bytes(weight), 16));
  }
  return {};
}

bool packing_fits(const Packing& packing, const TensorInfo& weight, const Buffer& buffer) {
  const bool is_matrix = packing.layout == Packing::matrix;
  const i64 available = is_matrix ? rows_of(weight) : columns_of(weight);
  const Buffer needed = packed_buffer(packing, weight);
  return buffer.is_packed() && buffer.rows == needed.rows && buffer.pitch == needed.pitch &&
         packing.first >= 0 && packing.count >= 0 &&
         i64{packing.first} + packing.count <= available &&
         (!is_matrix || size_of(weight.dtype) == 2);
}

void pack_vector(const Packing& packing, const TensorInfo& weight, const void* from, char* to) {
  const auto value = [&](i64 i) { return get_element(weight.dtype, from, i); };
  if (packing.layout == Packing::bias) {
    for (int i = 0; i < packing.count; ++i) {
      set_element(DType::f32, to, packed_row(i, packing.interleave), value(packing.first + i));
    }
    return;
  }
  float largest = 0;
  for (i64 i = 0; i < columns_of(weight); ++i) {
    if (std::isfinite(value(i))) largest = std::max(largest, std::abs(value(i)));
  }
  int exponent = 0;
  std::frexp(largest, &exponent);
  set_element(DType::f32, to, 0, std::ldexp(1.0F, exponent));
  for (i64 i = 0; i < columns_of(weight); ++i) {
    set_element(weight.dtype, to + linear::kGainHeaderBytes, i, std::ldexp(value(i), -exponent));
  }
}

}  // namespace mpk
