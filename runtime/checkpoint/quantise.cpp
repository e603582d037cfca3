#include "runtime/checkpoint/quantise.h"

#include <cmath>

#include "runtime/device/threads.h"
#include "runtime/io/fail.h"
#include "runtime/io/scaled.h"
#include "tasks/formats/numbers.h"
#include "tasks/formats/quantise.h"

namespace mpk {
namespace {

/// A NaN counts as the largest.
float largest(std::span<const float> values) {
  u32 most = 0;
  for (const float value : values) most = greater(most, word_of(value) & 0x7fffffff);
  return float_of(most);
}

/// Calls `visit(row, values)` on all cores.
template <class Visit>
void for_each_row(const HostTensor& matrix, const Visit& visit) {
  parallel_for(rows_of(matrix.info), 64, [&](i64 begin, i64 end) {
    std::vector<float> values(columns_of(matrix.info));
    for (i64 row = begin; row < end; ++row) {
      get_elements(matrix.info.dtype, matrix.data.get() + row * row_bytes(matrix.info), 0, values);
      visit(row, std::span(values));
    }
  });
}

/// For each matrix, the factor that brings its largest scale to the top of the scales' type.
std::vector<float> tensor_scales(const HostTensor& matrix, const QuantisedForm& form) {
  if (!form.tensor_scale) return {1};
  std::vector<float> of_rows(rows_of(matrix.info));
  for_each_row(matrix,
               [&](i64 row, std::span<const float> values) { of_rows[row] = largest(values); });
  std::vector<float> factors(form.tensor_scale->elements());
  const size_t rows = of_rows.size() / factors.size();
  for (size_t m = 0; m < factors.size(); ++m) {
    const float most = largest(std::span(of_rows).subspan(m * rows, rows));
    factors[m] = scale_for(form.codes.dtype, DType::f32, most / largest_of(form.scales.dtype));
  }
  return factors;
}

}  // namespace

std::vector<HostTensor> quantise(const HostTensor& matrix, const QuantisedForm& form) {
  const std::vector<float> factors = tensor_scales(matrix, form);
  const i64 matrix_rows = rows_of(matrix.info) / std::ssize(factors);
  const ScaleIndex index(form.codes.shape, form.scales.shape);
  const std::shared_ptr<char[]> codes = std::make_unique_for_overwrite<char[]>(form.codes.bytes());
  const std::shared_ptr<char[]> scales =
      std::make_unique_for_overwrite<char[]>(form.scales.bytes());
  const DType type = form.codes.dtype;
  for_each_row(matrix, [&](i64 row, std::span<const float> values) {
    const float factor = factors[row / matrix_rows];
    for (i64 first = 0; first < std::ssize(values); first += index.columns) {
      const i64 end = lesser(first + index.columns, std::ssize(values));
      const float most = largest(values.subspan(first, end - first));
      if (!std::isfinite(most))
        fail("tensor {} has a NaN or an infinity, so it cannot be quantised",
             quote(matrix.info.name));
      const float scale =
          rounded(form.scales.dtype, scale_for(type, form.scales.dtype, most / factor));
      set_element(form.scales.dtype, scales.get(), row * index.per_row + first / index.columns,
                  scale);
      const float divisor = greater(scale * factor, 0x1p-126F);
      set_codes(type, codes.get() + row * row_bytes(form.codes), first, end,
                [&](i64 column) { return to_narrow(type, values[column] / divisor); });
    }
  });
  std::vector<HostTensor> tensors{{form.codes, codes}, {form.scales, scales}};
  if (form.tensor_scale) {
    const auto kept = std::make_shared<std::vector<float>>(factors);
    tensors.push_back({*form.tensor_scale, {kept, reinterpret_cast<const char*>(kept->data())}});
  }
  return tensors;
}

}  // namespace mpk
