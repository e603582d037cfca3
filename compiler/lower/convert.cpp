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

ValueId reorder(Lowering& lowering, ValueId value, ValueId order, DType type,
                const std::string& label) {
  Value reordered{TensorInfo(lowering.value(value))};
  reordered.dtype = type;
  reordered.axes = lowering.value(value).axes;
  const Shape& shape = reordered.shape;
  const auto work = std::make_shared<FormulaWork>();
  Mapping& mapping = work->mapping = Mapping::over(shape);
  const int column = mapping.read(stretched_view(order, lowering.values(), shape));
  mapping.result = mapping.gather(indexed_view(value, shape, shape.size() - 1, shape), column);
  const ValueId copy = lowering.add_value(reordered);
  lowering.emit(label, copy, work);
  return copy;
}

}  // namespace mpk
