#include "runtime/executor/quantiser.h"

#include <algorithm>
#include <cmath>

#include "runtime/io/fail.h"
#include "runtime/io/scaled.h"
#include "tasks/formats/numbers.h"

namespace mpk {

std::pair<QuantiseJob, float> Quantiser::stage(const HostTensor& matrix, const QuantisedForm& form,
                                               i64 first, i64 count) {
  const auto reserve = [&](Memory& memory, size_t bytes) {
    if (memory.size() < bytes) {
      memory = {};  // So that the old and the new are never both held.
      memory = Memory(device_, bytes);
    }
    return memory.data();
  };
  QuantiseJob job{
      .values = reserve(values_, count * row_bytes(matrix.info)),
      .codes = reserve(codes_, count * row_bytes(form.codes)),
      .scales = reserve(scales_, count * form.scales.bytes() / rows_of(form.codes)),
      .value_type = matrix.info.dtype,
      .code_type = form.codes.dtype,
      .scale_type = form.scales.dtype,
      .rows = static_cast<int>(count),
      .columns = static_cast<int>(columns_of(matrix.info)),
      .group = static_cast<int>(ScaleIndex(form.codes.shape, form.scales.shape).columns)};
  host_maxima_.resize(job.pieces());
  const size_t maxima_bytes = host_maxima_.size() * sizeof(u32);
  job.maxima = reinterpret_cast<u32*>(reserve(maxima_, maxima_bytes));

  copy_bytes(device_, values_.data(), matrix.data.get() + first * row_bytes(matrix.info),
             count * row_bytes(matrix.info), stream_);
  backend_->quantise(job, stream_);
  copy_bytes(device_, host_maxima_.data(), job.maxima, maxima_bytes, stream_);
  const float most = float_of(std::ranges::max(host_maxima_));
  if (!std::isfinite(most))
    fail("tensor {} has a NaN or an infinity, so it cannot be quantised", quote(matrix.info.name));
  job.encodes = 1;
  return {job, most};
}

std::vector<HostTensor> Quantiser::quantise(const HostTensor& matrix, const QuantisedForm& form,
                                            const std::function<void(const RowRange&)>& take) {
  const TensorInfo whole = form.tensor_scale.value_or(TensorInfo{"", DType::f32, {1}});
  const std::shared_ptr<char[]> tensor_scales = std::make_shared<char[]>(whole.bytes());
  const std::shared_ptr<char[]> scales =
      std::make_unique_for_overwrite<char[]>(form.scales.bytes());
  const size_t scale_pitch = form.scales.bytes() / rows_of(form.codes);
  const i64 rows = rows_of(matrix.info) / static_cast<i64>(whole.elements());
  const i64 step = std::max<i64>(1, staging_bytes_ / row_bytes(matrix.info));

  for (i64 begin = 0; begin < rows_of(matrix.info); begin += rows) {
    const i64 end = begin + rows;
    const auto stage_from = [&](i64 row) {
      return stage(matrix, form, row, std::min(step, end - row));
    };
    float most_of_later_rows = 0;
    for (i64 row = begin + step; form.tensor_scale && row < end; row += step)
      most_of_later_rows = std::max(most_of_later_rows, stage_from(row).second);

    float tensor_scale = 1;
    for (i64 row = begin; row < end; row += step) {
      auto [job, most] = stage_from(row);
      if (form.tensor_scale && row == begin) {
        // It brings the matrix's largest scale to the top of the scales' type.
        const float wanted = std::max(most, most_of_later_rows) / largest_of(job.scale_type);
        tensor_scale = rounded(whole.dtype, scale_for(job.code_type, DType::f32, wanted));
      }
      job.tensor_scale = tensor_scale;
      backend_->quantise(job, stream_);
      copy_bytes(device_, scales.get() + row * scale_pitch, job.scales, job.rows * scale_pitch,
                 stream_);
      take({job.codes, row, job.rows});
    }
    set_element(whole.dtype, tensor_scales.get(), begin / rows, tensor_scale);
  }
  if (form.tensor_scale) return {{form.scales, scales}, {whole, tensor_scales}};
  return {{form.scales, scales}};
}

}  // namespace mpk
