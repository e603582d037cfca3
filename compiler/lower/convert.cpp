#include "compiler/lower/convert.h"

#include <utility>

#include "compiler/lower/cast.h"
#include "compiler/lower/pointwise.h"

namespace mpk {

ValueId convert(Lowering& lowering, ValueId value, DType type, const std::string& label,
                bool whole) {
  Value converted{TensorInfo(lowering.value(value))};
  const bool narrow = is_narrow(std::exchange(converted.dtype, type));
  if (!whole) converted.axes = lowering.value(value).axes;
  const ValueId copy = lowering.add_value(converted);
  const auto emit = [&](const auto& work) {
    work->input = value;
    lowering.emit(label, copy, work);
  };
  narrow ? emit(std::make_shared<CastWork>()) : emit(std::make_shared<PointwiseWork>());
  return copy;
}

}  // namespace mpk
