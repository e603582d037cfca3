// Empties mailboxes of one shape, for the next run. A tile's columns are 16-byte pieces of a row.
#pragma once

#include "tasks/common/base.h"

namespace mpk::clear {

enum Scalars { kMailboxes };  ///< They are the first operands.

/// Each byte of an empty mailbox. In every float type these make NaN.
constexpr u8 kEmpty = 0xff;

struct Variant {
  int unused;
};
MPK_FIELDS(Variant, unused);

}  // namespace mpk::clear
