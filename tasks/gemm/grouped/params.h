// A linear with a matrix for each group of rows, where device values say which rows those are.
//
// Each segment of rows is cut into items, which are ordinary linear tiles, and the operation's
// tasks take the items in turn. A tile's column and columns are its own turn and their number, and
// its k tells the plan's schedules apart. The operands and scalars are a linear's, and kRows has
// the groups.
#pragma once

#include "tasks/gemm/linear/params.h"
#include "tasks/moe/dispatch/params.h"

namespace mpk::grouped {

using dispatch::kPadding;
using dispatch::Segment;

/// What kRows holds: a schedule, each group's end, each group's count of rows, or the router's
/// logits for one token. Row i then belongs to the group with the ith largest.
enum Forms { kScheduled, kOffsets, kMasked, kRouted, kForms };

/// The groups' biases, and a row of zeros for the items that add none. Each item gets its kBias
/// from those.
enum Operands { kBiases = linear::kRows + 1, kZeros };
static_assert(kZeros < kMaxOperands);

constexpr int kMaxItems = 1 << 30;

struct Variant {
  int form;
  int groups;
  int rows;          ///< Of the output.
  int lines;         ///< Of one matrix,
  int blocks;        ///< its blocks of K,
  int slice_blocks;  ///< and those of an item.
  linear::Variant product;
  DType logits;      ///< If it is routed,
  int shares_input;  ///< and whether the input then has one row for all.

  [[nodiscard]] MPK_HOST_DEVICE constexpr route::Choice choice() const {
    return {logits, groups, rows};
  }
  [[nodiscard]] MPK_HOST_DEVICE constexpr int segments() const {
    return form == kScheduled ? dispatch::capacity(groups, rows)
           : form == kOffsets ? groups + 1
           : form == kRouted  ? rows
                              : groups;
  }
  [[nodiscard]] MPK_HOST_DEVICE constexpr int slices() const {
    return ceil_div(blocks, slice_blocks);
  }
  /// However the rows fall into groups. It must stay below kMaxItems.
  [[nodiscard]] constexpr i64 most_items() const {
    return (i64{segments()} + rows / product.batch_tile) * slices() *
           ceil_div(lines, product.weight_rows);
  }
  [[nodiscard]] MPK_HOST_DEVICE constexpr int items(const Segment& segment) const {
    return ceil_div(segment.rows, product.batch_tile) * slices() *
           ceil_div(lines, product.weight_rows);
  }

  /// Items that share weights are neighbours, so they run at the same time. Padding has no K.
  [[nodiscard]] MPK_HOST_DEVICE constexpr Tile item(const Segment& segment, u32 index) const {
    const u32 row_tiles = ceil_div(segment.rows, product.batch_tile);
    const int size = product.even_rows(segment.rows);
    const int row = static_cast<int>(index % row_tiles) * size;
    const int slice = static_cast<int>(index / row_tiles % slices());
    const int column = static_cast<int>(index / row_tiles / slices()) * product.weight_rows;
    return {segment.first + row,
            lesser(size, segment.rows - row),
            column,
            lesser(product.weight_rows, lines - column),
            slice * slice_blocks,
            segment.group == kPadding ? 0 : lesser(slice_blocks, blocks - slice * slice_blocks),
            slice};
  }

  /// Segment `index`, within the first `live` rows. `read` gives a word of kRows or a routed
  /// row's group, and `report` takes a word that is out of range.
  template <class Read, class Report>
  [[nodiscard]] MPK_HOST_DEVICE Segment segment(int index, int live, Read read,
                                                Report report) const {
    if (form == kRouted) return {read(index), index, index < live ? 1 : 0};
    if (form == kScheduled) {
      // After a missed deadline a schedule may hold anything.
      const Segment s{read(4 * index), read(4 * index + 1), read(4 * index + 2)};
      const bool fits = s.group >= kPadding && s.group < groups && s.first >= 0 && s.rows >= 0 &&
                        s.rows <= live - s.first;
      return fits ? s : Segment{0, 0, 0};
    }
    const int first = form == kMasked ? rows / groups * index : index == 0 ? 0 : read(index - 1);
    const int given = index == groups ? rows : read(index);
    const int least = form == kMasked ? 0 : first;
    if (least < 0 || least > rows) return {0, 0, 0};
    if (given < least || given > (form == kMasked ? rows / groups : rows)) {
      report(given);
      return {0, 0, 0};
    }
    return {index == groups ? kPadding : index, first,
            greater(0, lesser(given - least, live - first))};
  }

  /// Changes the task's operands into what all its items have.
  MPK_HOST_DEVICE void prepare(Descriptor& task) const {
    Operand* operands = task.operands;
    if (form == kScheduled) operands[linear::kRows].address += dispatch::list_offset(groups, rows);
    if (shares_input) operands[linear::kInput].pitch = operands[linear::kInputScales].pitch = 0;
  }

  /// Padding has no bias, and of the slices of a sum only the first.
  MPK_HOST_DEVICE void choose_bias(Descriptor& item, int group) const {
    if (!product.bias) return;
    const bool adds = item.tile.depth > 0 && item.tile.slice == 0;
    item.operands[linear::kBias].address = reinterpret_cast<u64>(
        adds ? item.operands[kBiases].row(group) : item.operands[kZeros].row(0));
  }

  /// Moves a descriptor's weights on by this many matrices.
  MPK_HOST_DEVICE void move_weights(Descriptor& task, i64 matrices) const {
    Operand* operands = task.operands;
    operands[linear::kWeights].address += matrices * blocks * operands[linear::kWeights].pitch;
    for (int s = linear::kLineScales; s < linear::kLineScales + product.line_scales; ++s) {
      operands[s].address += matrices * operands[s].pitch;
    }
  }
};
MPK_FIELDS(Variant, form, groups, rows, lines, blocks, slice_blocks, product, logits, shares_input);

}  // namespace mpk::grouped
