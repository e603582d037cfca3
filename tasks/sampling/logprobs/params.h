// output = log softmax of one row at its token, and then at its likeliest ids
//
// A task has one row. Thread t looks after the ids t, t + 256 and so on.
#pragma once

#include "tasks/sampling/choose/params.h"

namespace mpk::logprobs {

enum Operands { kLogits, kTokens, kTargets, kCounts, kOutput, kIds };
enum Scalars { kWidth };

/// The most alternatives. A row of the output has one more entry.
constexpr int kMaxTop = 20;

struct Variant {
  DType type;
  int targets;
};
MPK_FIELDS(Variant, type, targets);

}  // namespace mpk::logprobs
