// A linear with many rows, on a wide worker.
//
// Its items are linear tiles of 128 weight lines. Their rows follow from how many are live, so that
// the last round of items leaves few SMs idle. No sum is split, so that choice changes no bit. The
// operands and scalars are a linear's.
#pragma once

#include "tasks/gemm/linear/params.h"

namespace mpk::wide {

using linear::kWideLines;

/// An item takes as long as if it had this many more rows, since it brings its own weights.
constexpr int kRowsPerItem = 64;

struct Variant {
  linear::Variant product;
};
MPK_FIELDS(Variant, product);

/// A task of the table. The products of a wave deal their items out together.
struct Share {
  int rows;
  int turn, turns;  ///< It takes every `turns`th item of the wave, from number `turn` on.
  int first_strip;  ///< A strip is the items with the same lines. These come before its product's,
  int strips;       ///< of so many in the wave.

  static MPK_HOST_DEVICE Share of(const Tile& t) {
    return {t.rows, t.column, t.columns, t.k, t.depth};
  }
  [[nodiscard]] Tile tile() const { return {0, rows, turn, turns, first_strip, strips}; }

  /// In the time of a row, for the worker with the most items.
  [[nodiscard]] MPK_HOST_DEVICE u32 duration(u32 item_rows) const {
    return ceil_div(ceil_div(static_cast<u32>(rows), item_rows) * strips, turns) *
           (item_rows + kRowsPerItem);
  }

  [[nodiscard]] MPK_HOST_DEVICE int item_rows(const linear::Variant& v) const {
    int best = 0;
    u32 least = ~0U;
    MPK_NOT_UNROLLED
    for (int size = v.batch_tile; size > 0; size = (size - 1) / v.row_step() * v.row_step()) {
      const u32 time = duration(size);
      if (time < least) best = size;
      least = lesser(least, time);
    }
    return best;
  }

  /// Calls `visit(tile, whether more follow)` for each of its items.
  template <class Visit>
  MPK_HOST_DEVICE void for_each_item(const linear::Variant& v, int lines, int depth,
                                     Visit visit) const {
    const int size = item_rows(v);
    const u32 per_strip = ceil_div(static_cast<u32>(rows), size);
    const u32 count = per_strip * ceil_div(lines, kWideLines);
    MPK_NOT_UNROLLED
    for (u32 index = (turn + turns - first_strip * per_strip % turns) % turns; index < count;
         index += turns) {
      const int row = static_cast<int>(index % per_strip) * size;
      const int column = static_cast<int>(index / per_strip) * kWideLines;
      visit(Tile{row, lesser(size, rows - row), column, lesser(kWideLines, lines - column), 0,
                 ceil_div(depth, v.format().block_k())},
            index + turns < count);
    }
  }
};

/// Keeps the counts above within 32 bits.
constexpr bool can_count(i64 rows, i64 strips) { return ceil_div(rows, 32) * strips < 1 << 22; }

}  // namespace mpk::wide
