#include "compiler/lower/convert.h"

#include <utility>

#include "compiler/lower/cast.h"
#include "compiler/lower/pointwise.h"

namespace mpk {

ValueId convert(Lowering& lowering, ValueId value, DType type, const std::string& label,
                bool whole) {
  TensorInfo info = lowering.value(value);
  const bool narrow = is_narrow(std::exchange(info.dtype, type));
  if (whole && info.shape.front() == lowering.batch()) info.shape.insert(info.shape.begin(), 1);
  const ValueId copy = lowering.add_value(info);
  const auto emit = [&](const auto& work) {
    work->input = value;
    lowering.emit(label, copy, work);
  };
  narrow ? emit(std::make_shared<CastWork>()) : emit(std::make_shared<PointwiseWork>());
  return copy;
}

}  // namespace mpk
