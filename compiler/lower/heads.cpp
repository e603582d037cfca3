#include "compiler/lower/heads.h"

#include <bit>

#include "compiler/lower/builder.h"
#include "tasks/attention/heads/params.h"

namespace mpk {

void HeadsWork::tile(std::span<const Work* const> /*wave*/, TableBuilder& builder) const {
  const Value& shape = builder.value(result);
  const Stored in = builder.stored(input);
  const Stored scale = builder.stored(gain);
  const Stored out = builder.stored(result);
  builder.add_operation(
      {label,
       {"heads", to_fields(heads::Variant{in.type, scale.type, rotates(), out.type})},
       result,
       {in.buffer, scale.buffer, builder.stored(rotation.positions).buffer,
        builder.constant(rotation.table), out.buffer},
       {head_size, std::bit_cast<int>(epsilon),
        rotates() ? sequence_rows(shape, builder.value(rotation.positions)) : 1}});
  builder.add_small_tasks(rows_of(shape), columns_of(shape) / head_size, kMathWarps);
}

}  // namespace mpk
