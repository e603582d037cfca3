// What a table is made for.
#pragma once

#include "runtime/plan/ladder.h"

namespace mpk {

struct Machine {
  Rung rung;
  int workers;
  bool wide = false;       ///< See Config::wide.
  int more_scratch = 0;    ///< Bytes that the ring gives up: see Work::takes_scratch.
  bool has_kernel = true;  ///< Without one, only the host executor can run the table.
};

}  // namespace mpk
