#include "runtime/plan/packing.h"

#include <algorithm>

#include "runtime/device/threads.h"
#include "runtime/io/scaled.h"
#include "tasks/formats/numbers.h"

namespace mpk {
namespace {

bool moves_scales(const Packing& packing) {
  return packing.layout == Packing::span_scales || packing.layout == Packing::line_scales;
}

/// The tensor whose rows and columns decide the layout.
TensorInfo subject_of(const Packing& packing, const TensorInfo& weight) {
  return moves_scales(packing) ? TensorInfo{.shape = packing.scaled} : weight;
}

/// Of the first that it takes from a matrix, counting through the stack.
i64 first_row(const Packing& packing, const TensorInfo& weight, int matrix) {
  return rows_of(subject_of(packing, weight)) / packing.matrices * matrix + packing.first;
}

bool scales_fit(const Packing& packing, const TensorInfo& scales) {
  const Shape& shape = packing.scaled;
  check_size({.shape = shape});
  if (!linear::are_scales(scales.dtype, 16)) return false;
  const auto block = scale_block(shape, scales.shape);
  if (packing.layout == Packing::line_scales) {
    return block ? block->columns == 0 : shape.size() == 3 && scales.shape == Shape{shape[0]};
  }
  return block && block->columns == packing.group &&
         packing.scales == linear::stored_scale(scales.dtype);
}

linear::PackJob job_for(const Packing& packing, const TensorInfo& weight, int matrix, char* to) {
  const Buffer buffer = packed_buffer(packing, weight);
  return {.packed = to + buffer.rows / packing.matrices * matrix * buffer.pitch,
          .pitch = static_cast<u32>(buffer.pitch),
          .rows = packing.count,
          .depth = static_cast<int>(columns_of(subject_of(packing, weight))),
          .interleave = packing.interleave,
          .format = packing.format()};
}

}  // namespace

Buffer packed_buffer(const Packing& packing, const TensorInfo& weight) {
  const auto buffer = [](i64 rows, i64 pitch) { return Buffer{Buffer::weight, 0, rows, pitch}; };
  const linear::Format format = packing.format();
  switch (packing.layout) {
    case Packing::plain:
      return buffer(rows_of(weight), row_bytes(weight));
    case Packing::matrix:
    case Packing::span_scales:
      return buffer(
          packing.matrices * ceil_div(columns_of(subject_of(packing, weight)), format.block_k()),
          packing.lines() * format.line_bytes());
    case Packing::bias:
    case Packing::line_scales:
      return buffer(packing.matrices, packing.lines() * 4);
    case Packing::gain:
      return buffer(1, linear::kGainHeaderBytes + round_up(row_bytes(weight), 16));
  }
  return {};
}

bool packing_fits(const Packing& packing, const TensorInfo& weight, const Buffer& buffer) {
  if (!packing.format().is_valid() || packing.matrices < 1 || packing.first < 0 ||
      packing.count < 0)
    return false;
  if (moves_scales(packing)) {
    if (!scales_fit(packing, weight)) return false;
  } else if (packing.layout == Packing::matrix) {
    if (packing.codes == kAbsent ? !is_half(weight.dtype) : weight.dtype != packing.codes)
      return false;
  } else if (packing.layout != Packing::plain && !is_float(weight.dtype)) {
    return false;
  }
  const bool takes_rows = packing.layout == Packing::matrix || moves_scales(packing);
  const i64 available =
      takes_rows ? rows_of(subject_of(packing, weight)) : static_cast<i64>(weight.elements());
  const Buffer needed = packed_buffer(packing, weight);
  return buffer.is_packed() && buffer.rows == needed.rows && buffer.pitch == needed.pitch &&
         i64{packing.first} + packing.count <= available / packing.matrices;
}

linear::PackJob matrix_job(const Packing& packing, const TensorInfo& weight, int matrix,
                           const char* from, char* to) {
  linear::PackJob job = job_for(packing, weight, matrix, to);
  job.source = from + first_row(packing, weight, matrix) * row_bytes(weight);
  if (packing.codes != kAbsent) job.deal = linear::deal_of(job.format);
  return job;
}

linear::PackJob scales_job(const Packing& packing, const TensorInfo& scales, int matrix,
                           const char* from, char* to, std::vector<char>& rows) {
  linear::PackJob job = job_for(packing, scales, matrix, to);
  job.moves_scales = 1;
  const ScaleIndex index(packing.scaled, scales.shape);
  const i64 first = first_row(packing, scales, matrix);
  const int per_block = job.format.block_k() / packing.group;
  const int size = size_of(scales.dtype);
  rows.assign(job.rows * job.source_pitch(), 0);
  parallel_for(job.rows, 1024, [&](i64 begin, i64 end) {
    for (i64 row = begin; row < end; ++row) {
      const char* own = from + index.of(first + row, 0) * size;
      char* block = &rows[row * job.source_pitch()];
      for (i64 s = 0; s < index.per_row; s += per_block, block += job.format.scale_bytes()) {
        const i64 count = lesser(index.per_row - s, per_block);
        if (scales.dtype == packing.scales) {
          std::memcpy(block, own + s * size, count * size);
        } else {
          for (i64 i = 0; i < count; ++i)
            set_element(DType::f32, block, i, get_element(scales.dtype, own, s + i));
        }
      }
    }
  });
  job.source = rows.data();
  return job;
}

void pack_vector(const Packing& packing, const TensorInfo& weight, const void* from, char* to) {
  const auto value = [&](i64 i) { return get_element(weight.dtype, from, i); };
  if (packing.layout != Packing::gain) {
    const bool is_bias = packing.layout == Packing::bias;
    const ScaleIndex index(is_bias ? weight.shape : packing.scaled, weight.shape);
    for (int m = 0; m < packing.matrices; ++m) {
      const i64 first =
          is_bias ? static_cast<i64>(weight.elements()) / packing.matrices * m + packing.first
                  : first_row(packing, weight, m);
      for (int i = 0; i < packing.count; ++i) {
        set_element(DType::f32, to, m * packing.lines() + packed_row(i, packing.interleave),
                    value(is_bias ? first + i : index.of(first + i, 0)));
      }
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
