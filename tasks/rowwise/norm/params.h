// output = input / sqrt(mean(input^2) + epsilon) * gain [+ bias], for whole rows. A centred
// input first loses its mean.
//
// It runs only where something other than a linear needs the normalised values.
#pragma once

#include "tasks/common/base.h"

namespace mpk::norm {

enum Operands { kInput, kGain, kOutput, kBias };
enum Scalars { kEpsilon };

struct Variant {
  DType input;
  DType gain;
  DType output;
  int unaligned;  ///< Rows are not whole, aligned groups of eight values.
  int centred;
  DType bias;
};
MPK_FIELDS(Variant, input, gain, output, unaligned, centred, bias);

}  // namespace mpk::norm
