#include "runtime/plan/packing.h"

#include <algorithm>
#include <limits>

#include "runtime/device/threads.h"
#include "runtime/io/scaled.h"
#include "tasks/formats/numbers.h"

namespace mpk {
namespace {

bool moves_scales(const Packing& packing) {
  return packing.is_among_codes() || packing.layout == Packing::line_scales ||
         packing.layout == Packing::nan_marks;
}

/// An FP8 KV cache lies as a 16-bit matrix of pairs of codes.
bool holds_pairs(const Packing& packing, const TensorInfo& weight) {
  return packing.layout == Packing::matrix && packing.codes == kAbsent &&
         weight.dtype == DType::fp8_e4m3 && columns_of(weight) % 2 == 0;
}

/// The tensor whose rows and columns decide the layout.
TensorInfo subject_of(const Packing& packing, const TensorInfo& weight) {
  if (holds_pairs(packing, weight)) return {.shape = {rows_of(weight), columns_of(weight) / 2}};
  return moves_scales(packing) ? TensorInfo{.shape = packing.scaled} : weight;
}

/// A row's values as the packer counts them. It moves an f32 as two 16-bit halves.
i64 packed_depth(const Packing& packing, const TensorInfo& weight) {
  const bool halves = packing.layout == Packing::matrix && weight.dtype == DType::f32;
  return columns_of(subject_of(packing, weight)) * (halves ? 2 : 1);
}

/// Of the first that it takes from a matrix, counting through the stack.
i64 first_row(const Packing& packing, const TensorInfo& weight, int matrix) {
  return rows_of(subject_of(packing, weight)) / packing.matrices * matrix + packing.first;
}

bool scales_fit(const Packing& packing, const TensorInfo& scales) {
  const Shape& shape = packing.scaled;
  check_size({.shape = shape});
  if (packing.layout == Packing::nan_marks) {
    return linear::is_code(scales.dtype) && bits_of(scales.dtype) == 8 &&
           (scales.shape == shape || scale_block(shape, scales.shape));
  }
  const auto block = scale_block(shape, scales.shape);
  // With zero points, one scale for a whole row is stored for each group.
  const bool spans =
      block && packing.group > 0 &&
      (block->columns == packing.group || (packing.zero_points && block->columns == 0));
  if (packing.layout == Packing::span_zeros)
    return spans && packing.zero_points && scales.dtype == packing.codes;
  if (!linear::are_scales(scales.dtype, 16)) return false;
  if (packing.layout == Packing::line_scales) {
    return block ? block->columns == 0 : shape.size() == 3 && scales.shape == Shape{shape[0]};
  }
  return spans && packing.scales == linear::stored_scale(scales.dtype, packing.codes);
}

float nan_mark(DType type, std::span<const u8> codes) {
  u8 largest = 0;
  for (const u8 code : codes) largest = std::max<u8>(largest, code & 0x7f);
  return largest > format_of(type).largest ? std::numeric_limits<float>::quiet_NaN() : 1;
}

linear::PackJob job_for(const Packing& packing, const TensorInfo& weight, int matrix, char* to) {
  const Buffer buffer = packed_buffer(packing, weight);
  return {.packed = to + buffer.rows / packing.matrices * matrix * buffer.pitch,
          .pitch = static_cast<u32>(buffer.pitch),
          .rows = packing.count,
          .depth = static_cast<int>(packed_depth(packing, weight)),
          .interleave = packing.interleave,
          .format = packing.format(),
          .padding = {packing.run, packing.padded_run}};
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
    case Packing::span_zeros:
      return buffer(packing.matrices *
                        ceil_div(packed_depth(packing, weight) / packing.run * packing.padded_run,
                                 format.block_k()),
                    packing.lines() * format.line_bytes());
    case Packing::bias:
    case Packing::line_scales:
    case Packing::nan_marks:
      return buffer(packing.matrices, packing.lines() * 4);
  }
  return {};
}

bool packing_fits(const Packing& packing, const TensorInfo& weight, const Buffer& buffer) {
  if (!packing.format().is_valid() || packing.matrices < 1 || packing.first < 0 ||
      packing.count < 0)
    return false;
  if (!within(packing.padded_run, linear::kLineBytes) || !within(packing.run, packing.padded_run) ||
      columns_of(weight) % packing.run != 0 || (packing.padded_run > 1 && packing.codes != kAbsent))
    return false;
  if (packing.format().is_lossless() && packing.layout != Packing::matrix) return false;
  if (moves_scales(packing)) {
    if (!scales_fit(packing, weight)) return false;
  } else if (packing.layout == Packing::matrix) {
    if (packing.codes == kAbsent ? !is_float(weight.dtype) && !holds_pairs(packing, weight)
                                 : weight.dtype != packing.codes)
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

std::vector<linear::PackJob> matrix_jobs(const Packing& packing, const TensorInfo& weight,
                                         const RowRange& rows, char* to) {
  const linear::Deal deal =
      packing.codes == kAbsent ? linear::Deal{} : linear::deal_of(packing.format());
  std::vector<linear::PackJob> jobs;
  for (int m = 0; m < packing.matrices; ++m) {
    const i64 first = first_row(packing, weight, m);
    const i64 begin = std::max(first, rows.first);
    const i64 end = std::min(first + packing.count, rows.first + rows.count);
    if (begin >= end) continue;
    linear::PackJob& job = jobs.emplace_back(job_for(packing, weight, m, to));
    job.source = rows.data + (begin - rows.first) * row_bytes(weight);
    job.first_row = static_cast<int>(begin - first);
    job.rows = static_cast<int>(end - begin);
    job.deal = deal;
  }
  return jobs;
}

linear::PackJob scales_job(const Packing& packing, const TensorInfo& scales, int matrix,
                           const char* from, char* to, std::vector<char>& rows) {
  linear::PackJob job = job_for(packing, scales, matrix, to);
  const bool are_zeros = packing.layout == Packing::span_zeros;
  job.part = are_zeros ? linear::PackJob::kZeroPoints : linear::PackJob::kScales;
  const DType type = are_zeros ? packing.codes : packing.scales;
  const ScaleIndex index(packing.scaled, scales.shape);
  const i64 first = first_row(packing, scales, matrix);
  const int per_block = job.format.block_k() / packing.group;
  const i64 groups = ceil_div(job.depth, packing.group);
  const auto row_of = [&](i64 row) {
    return from + index.of(first + row, 0) / index.per_row * row_bytes(scales);
  };
  const bool is_as_stored = scales.dtype == type && index.per_row == groups;
  job.source = row_of(0);
  if (is_as_stored && index.rows == 1 && row_bytes(scales) == job.source_pitch() &&
      bytes_of(type, per_block) == job.block_bytes() && reinterpret_cast<u64>(job.source) % 4 == 0)
    return job;
  rows.assign(job.rows * job.source_pitch(), 0);
  parallel_for(job.rows, 1024, [&](i64 begin, i64 end) {
    for (i64 row = begin; row < end; ++row) {
      const char* own = row_of(row);
      char* block = &rows[row * job.source_pitch()];
      for (i64 s = 0; s < groups; s += per_block, block += job.block_bytes()) {
        const i64 count = lesser(groups - s, per_block);
        if (is_as_stored) {
          std::memcpy(block, own + bytes_of(type, s), bytes_of(type, count));
        } else {
          for (i64 i = 0; i < count; ++i)
            set_element(type, block, i, get_element(scales.dtype, own, (s + i) % index.per_row));
        }
      }
    }
  });
  job.source = rows.data();
  return job;
}

void pack_vector(const Packing& packing, const TensorInfo& weight, const void* from, char* to) {
  const bool is_bias = packing.layout == Packing::bias;
  const bool are_codes = weight.shape == packing.scaled;
  const ScaleIndex index(is_bias ? weight.shape : packing.scaled, weight.shape);
  const auto value = [&](i64 row) {
    if (packing.layout != Packing::nan_marks)
      return get_element(weight.dtype, from, is_bias ? row : index.of(row, 0));
    if (from == nullptr) return 1.0F;
    const i64 columns = columns_of(weight);
    return nan_mark(weight.dtype,
                    {static_cast<const u8*>(from) + (are_codes ? row * columns : index.of(row, 0)),
                     static_cast<size_t>(columns)});
  };
  // Starting a thread costs more than a few thousand entries do, unless each reads a long row.
  const bool reads_rows = packing.layout == Packing::nan_marks && from != nullptr;
  const i64 grain = ceil_div(i64{1} << 22, 256 + (reads_rows ? columns_of(weight) : 0));
  parallel_for(i64{packing.matrices} * packing.count, grain, [&](i64 begin, i64 end) {
    for (i64 entry = begin; entry < end; ++entry) {
      const auto m = static_cast<int>(entry / packing.count);
      const auto i = static_cast<int>(entry % packing.count);
      const i64 first =
          is_bias ? static_cast<i64>(weight.elements()) / packing.matrices * m + packing.first
                  : first_row(packing, weight, m);
      set_element(DType::f32, to, m * packing.lines() + packed_row(i, packing.interleave),
                  value(first + i));
    }
  });
}

}  // namespace mpk
