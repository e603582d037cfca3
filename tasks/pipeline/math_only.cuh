#pragma once

#include "tasks/pipeline/loader.cuh"

namespace mpk {

/// Base of a task that streams nothing through the ring.
template <Config C>
struct MathOnly {
  static MPK_DEVICE void load(Loader<C>& /*loader*/, const Descriptor& /*task*/) {}
  static MPK_DEVICE void stage(Pipeline<C>& /*pipe*/, const Descriptor& /*task*/, Thread /*me*/) {}
};

}  // namespace mpk
