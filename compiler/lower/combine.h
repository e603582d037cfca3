#pragma once

#include "compiler/lower/builder.h"
#include "compiler/lower/work.h"

namespace mpk {

/// What a combining operation reads, besides the residual.
struct CombineSource {
  Stored input, weights;
  int terms = 1;
  int slices = 1, slice_stride = 0;
  int counts = kNoBuffer, group_rows = 0;
};

void add_combine_operation(const Work& work, const CombineSource& source, TableBuilder& builder);

}  // namespace mpk
