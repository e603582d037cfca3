// Sorts rows by their labels, in one task. Its schedule is a Segment for each label that occurs,
// then empty ones, and then the list of rows that they point into. No result depends on the order
// of either.
#pragma once

#include "tasks/moe/route/params.h"

namespace mpk::dispatch {

/// The tally is the number of segments in the latest run, for benchmarks.
enum Operands { kLabels, kSchedule, kTally };

constexpr int kMaxGroups = 2048;
constexpr int kMaxRoutedTokens = 8;
constexpr int kPadding = -1;

struct alignas(16) Segment {
  int group, first, rows;
};

MPK_HOST_DEVICE constexpr int capacity(int groups, int rows) { return lesser(groups + 1, rows); }
MPK_HOST_DEVICE constexpr int list_offset(int groups, int rows) {
  return capacity(groups, rows) * 16;
}
MPK_HOST_DEVICE constexpr int schedule_bytes(int groups, int rows) {
  return list_offset(groups, rows) + 4 * rows;
}

struct Variant {
  int groups;
  int rows;
  /// If it has logits, the task reads those and chooses the labels itself, to save a hand-off.
  route::Choice choice;
};
MPK_FIELDS(Variant, groups, rows, choice);

}  // namespace mpk::dispatch
