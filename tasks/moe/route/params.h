// ids = the indices of each row's top_k largest logits; weights = their softmax
//
// A tile's rows count ids, so top_k of them make a token. Of equal logits the first comes first.
#pragma once

#include "tasks/formats/narrow.h"

namespace mpk::route {

enum Operands { kLogits, kIds, kWeights, kExpertScales };
enum Scalars { kScale };

constexpr int kMaxExperts = 1024;
constexpr int kMaxChosen = 32;

struct Choice {
  DType logits;
  int experts;
  int top_k;

  [[nodiscard]] constexpr bool is_valid() const {
    return is_float(logits) && top_k > 0 && top_k <= lesser(experts, kMaxChosen) &&
           experts <= kMaxExperts;
  }
};
MPK_FIELDS(Choice, logits, experts, top_k);

struct Variant {
  Choice choice;
  int normalises;       ///< The softmax is over the chosen alone.
  int scaled;           ///< A positive constant multiplies the logits.
  DType expert_scales;  ///< Each weight is multiplied by its expert's.
};
MPK_FIELDS(Variant, choice, normalises, scaled, expert_scales);

/// Orders floats as integers, with NaN the lowest. No key is 0.
MPK_HOST_DEVICE constexpr u32 key_of(float logit) {
  const u32 magnitude = word_of(logit) & 0x7fffffff;
  if (magnitude > 0x7f800000) return 1;
  return logit < 0 ? 0x80000000 - magnitude : 0x80000000 + magnitude;
}

}  // namespace mpk::route
