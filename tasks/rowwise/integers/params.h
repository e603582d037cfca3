// Each item of the output is the input's integers, and then another tensor's or a constant.
#pragma once

#include "tasks/common/base.h"

namespace mpk::integers {

enum Operands { kInput, kOther, kOutput };
enum Scalars {
  kInputRows,  ///< Of an item.
  kItemRows,
  kFill,
  kAdded,  ///< To the input's integers that are not negative.
};

struct Variant {
  int joins;  ///< It has another tensor.
};
MPK_FIELDS(Variant, joins);

/// `load(operand, row)` gives an integer.
template <class Load>
MPK_HOST_DEVICE int integer_at(const Variant& v, const int* scalars, int row, Load load) {
  const int own = scalars[kInputRows];
  const int item = row / scalars[kItemRows];
  const int place = row % scalars[kItemRows];
  if (place >= own)
    return v.joins ? load(kOther, item * (scalars[kItemRows] - own) + place - own) : scalars[kFill];
  const int value = load(kInput, item * own + place);
  return value < 0 ? value : static_cast<int>(static_cast<u32>(value) + scalars[kAdded]);
}

}  // namespace mpk::integers
