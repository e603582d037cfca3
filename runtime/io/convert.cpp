#include "runtime/io/convert.h"

#include <cmath>

#include "runtime/device/threads.h"
#include "runtime/io/fail.h"
#include "tasks/formats/numbers.h"

namespace mpk {
namespace {

/// The least magnitude that rounds to infinity.
constexpr float kF16Overflow = 65520;

}  // namespace

HostTensor converted(const HostTensor& tensor, const TensorInfo& wanted) {
  if (tensor.info.dtype == wanted.dtype) return tensor;
  const std::shared_ptr<char[]> data = std::make_unique_for_overwrite<char[]>(wanted.bytes());
  parallel_for(static_cast<i64>(wanted.elements()), 1 << 18, [&](i64 begin, i64 end) {
    for (i64 i = begin; i < end; ++i) {
      const float value = get_element(tensor.info.dtype, tensor.data.get(), i);
      if (wanted.dtype == DType::f16 && std::abs(value) >= kF16Overflow && std::isfinite(value))
        fail("tensor {} has the value {}, which f16 cannot hold: use the dtype bf16",
             quote(wanted.name), value);
      set_element(wanted.dtype, data.get(), i, value);
    }
  });
  return {wanted, data};
}

}  // namespace mpk
