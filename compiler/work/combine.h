#pragma once

#include "compiler/work/builder.h"
#include "compiler/work/work.h"

namespace mpk {

/// What a combining step reads, besides the residual.
struct CombineSource {
  Stored input, weights;
  int terms = 1;
  int slices = 1, slice_stride = 0;
  int counts = kNoBuffer, group_rows = 0;
};

void add_combine_step(const Work& work, const CombineSource& source, TableBuilder& builder);

}  // namespace mpk
