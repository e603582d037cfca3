#include "tests/support/quantise.h"

#include <algorithm>
#include <cmath>

#include "runtime/io/scaled.h"
#include "tasks/formats/numbers.h"
#include "tests/support/graphs.h"

namespace mpk::test {

std::vector<HostTensor> reference_quantise(const HostTensor& matrix, const QuantisedForm& form) {
  const DType codes = form.codes.dtype;
  const DType scale_type = form.scales.dtype;
  std::vector<float> values(matrix.info.elements());
  get_elements(matrix.info.dtype, matrix.data.get(), 0, values);
  const ScaleIndex index(form.codes.shape, form.scales.shape);
  const i64 columns = columns_of(matrix.info);
  const auto group_of = [&](i64 i) { return index.of(i / columns, i % columns); };

  std::vector<float> scales(form.scales.elements());
  if (codes == DType::int4) {
    for (i64 i = 0; i < std::ssize(values); ++i) {
      float& extreme = scales[group_of(i)];
      if (i % columns % index.columns == 0 || std::abs(values[i]) > std::abs(extreme))
        extreme = values[i];
    }
    for (float& scale : scales) scale = rounded(scale_type, saturated(scale_type, scale / -8));
    return {tensor_of(form.codes,
                      [&](i64 i) {
                        const float scale = scales[group_of(i)];
                        return scale == 0
                                   ? 0
                                   : std::clamp(std::nearbyint(values[i] / scale), -8.0F, 7.0F);
                      }),
            tensor_of(form.scales, [&](i64 i) { return scales[i]; })};
  }
  for (i64 i = 0; i < std::ssize(values); ++i)
    scales[group_of(i)] = std::max(scales[group_of(i)], std::abs(values[i]));
  std::vector<float> factors(form.tensor_scale ? form.tensor_scale->elements() : 1, 1);
  const size_t per_matrix = scales.size() / factors.size();
  for (size_t m = 0; form.tensor_scale && m < factors.size(); ++m) {
    const float most = std::ranges::max(std::span(scales).subspan(m * per_matrix, per_matrix));
    factors[m] = scale_for(codes, DType::f32, most / largest_of(scale_type));
  }
  for (size_t g = 0; g < scales.size(); ++g) {
    scales[g] =
        rounded(scale_type, scale_for(codes, scale_type, scales[g] / factors[g / per_matrix]));
  }

  const std::shared_ptr<char[]> data = std::make_shared<char[]>(form.codes.bytes());
  for (i64 i = 0; i < std::ssize(values); ++i) {
    const float scale = scales[group_of(i)] * factors[group_of(i) / per_matrix];
    set_element(codes, data.get() + i / columns * row_bytes(form.codes), i % columns,
                values[i] / std::max(scale, 0x1p-126F));
  }
  std::vector<HostTensor> tensors{{form.codes, data},
                                  tensor_of(form.scales, [&](i64 i) { return scales[i]; })};
  if (form.tensor_scale)
    tensors.push_back(tensor_of(*form.tensor_scale, [&](i64 i) { return factors[i]; }));
  return tensors;
}

}  // namespace mpk::test
