#include "compiler/lower/convert.h"

#include <utility>

#include "compiler/lower/cast.h"
#include "compiler/lower/formula.h"

namespace mpk {

ValueId convert(Lowering& lowering, ValueId value, DType type, const std::string& label,
                bool whole) {
  Value converted{TensorInfo(lowering.value(value))};
  const bool narrow = is_narrow(std::exchange(converted.dtype, type));
  if (!whole) converted.axes = lowering.value(value).axes;
  const ValueId copy = lowering.add_value(converted);
  if (narrow) {
    const auto work = std::make_shared<CastWork>();
    work->input = value;
    lowering.emit(label, copy, work);
    return copy;
  }
  const View all = whole_view(value, static_cast<i64>(converted.elements()));
  const Described source = absorb({Mapping::of(all, converted.shape)}, Absorber::mapping, lowering,
                                  [&](const Mapping& /*both*/) { return !whole; });
  const auto work = std::make_shared<FormulaWork>();
  work->mapping = source.mapping;
  work->label = source.label;
  lowering.emit(label, copy, work);
  return copy;
}

}  // namespace mpk
