// output = a formula of the elements that walks lead to, and of their sums and maxima along a row
//
// It serves element-wise ops, row reductions, views that need a copy, gathers, conversions and the
// end of a split sum. A tile counts the formula's own rows and columns.
#pragma once

#include "tasks/pipeline/config.h"
#include "tasks/rowwise/formula/steps.h"
#include "tasks/rowwise/formula/walk.h"

namespace mpk::formula {

constexpr int kMaxSteps = 64;  ///< So that a u64 holds a set of them.
constexpr int kMaxWalks = 12;
constexpr int kMaxChunks = 16;
constexpr int kNoStep = -1;
/// Of scratch, for sums across warps.
constexpr int kScratchFloats = kMathWarps;

enum Operands { kOutput, kExactOutput, kFirstInput };

/// The last step is the result.
struct Program {
  int columns;
  int reduced;  ///< The result is one value for each row.
  // A row is shared by `lanes` threads. In one trip to L2, each takes `chunks` runs of `vector`
  // neighbouring columns, which is 1 or 8.
  int lanes, chunks, vector;
  int step_count, walk_count;
  Walk walks[kMaxWalks];
  Step steps[kMaxSteps];

  [[nodiscard]] MPK_HOST_DEVICE constexpr int trip_columns() const {
    return lanes * chunks * vector;
  }

  [[nodiscard]] MPK_HOST_DEVICE constexpr bool has(int code) const {
    for (int i = 0; i < step_count; ++i) {
      if (steps[i].code == code) return true;
    }
    return false;
  }
  [[nodiscard]] MPK_HOST_DEVICE constexpr bool reduces() const {
    return has(kRowSum) || has(kRowMax);
  }

  /// The earlier steps that a step takes, as bits.
  [[nodiscard]] MPK_HOST_DEVICE constexpr u64 arguments(int index) const {
    const Step step = steps[index];
    const int count = arity(step.code);
    return (count > 0 ? u64{1} << step.a : 0) | (count > 1 ? u64{1} << step.b : 0) |
           (count > 2 ? u64{1} << step.c : 0);
  }

  /// The steps that have one value for a whole row.
  [[nodiscard]] MPK_HOST_DEVICE constexpr u64 uniform_steps() const {
    u64 set = 0;
    for (int i = 0; i < step_count; ++i) {
      const int code = steps[i].code;
      const bool varies = code == kGiven || (arguments(i) & ~set) != 0 ||
                          (has_walk(code) && walks[steps[i].c].column_digits > 0);
      if (is_reduction(code) || !varies) set |= u64{1} << i;
    }
    return set;
  }

  /// Those steps, and all that they need once the reductions are known.
  [[nodiscard]] MPK_HOST_DEVICE constexpr u64 with_needs(u64 set) const {
    for (int i = step_count - 1; i >= 0; --i) {
      if ((set >> i & 1) != 0 && !is_reduction(steps[i].code)) set |= arguments(i);
    }
    return set;
  }
};
MPK_FIELDS(Program, columns, reduced, lanes, chunks, vector, step_count, walk_count, walks, steps);

/// Where a program's results go.
struct Target {
  Walk walk;
  int index_step;  ///< That gives the walk's index, or kNoStep.
  int exact;       ///< The results also go to kExactOutput, in f32.
};
MPK_FIELDS(Target, walk, index_step, exact);

struct Variant {
  Target target;
  Program program;
};
MPK_FIELDS(Variant, target, program);

}  // namespace mpk::formula
