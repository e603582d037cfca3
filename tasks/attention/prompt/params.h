// The second half of attention on a wide worker: packed queries against keys that are all in the
// cache.
//
// An item is up to 128 queries of one sequence that share a key head. It walks its keys in tiles
// that start at multiples of their size, so a row's bits do not depend on how its prompt was cut.
// The tile, the operands and the scalars are those of the append task before it.
#pragma once

#include "tasks/attention/append/params.h"

namespace mpk::prompt {

using attention::kPageTokens;

struct Variant {
  append::Variant heads;
  int tile_keys;
  int packed_output;  ///< It lies as a 16-bit weight does.

  /// A warp has the registers to sum 128 dimensions, so this many warps share their queries, and
  /// each sums a slice of the values.
  [[nodiscard]] MPK_HOST_DEVICE constexpr int slices() const {
    return ceil_div(heads.shape.width(), 128);
  }
  /// A head of 512 leaves no room for whole queries either. Each warp then multiplies its slice of
  /// them, on mma.sync, and the warps add up their parts of the scores.
  [[nodiscard]] MPK_HOST_DEVICE constexpr bool splits_scores() const {
    return heads.shape.sliced();
  }
  [[nodiscard]] MPK_HOST_DEVICE constexpr int item_queries() const { return 128 / slices(); }
  /// A stage is one block of the queries, or all blocks of a tile of keys or of values.
  [[nodiscard]] MPK_HOST_DEVICE constexpr int query_stage_bytes() const {
    return item_queries() * linear::kLineBytes;
  }
  [[nodiscard]] MPK_HOST_DEVICE constexpr int block_bytes() const {
    return tile_keys * linear::kLineBytes;
  }
  [[nodiscard]] MPK_HOST_DEVICE constexpr int stage_bytes() const {
    return heads.shape.blocks() * block_bytes();
  }
  /// Whether a row's head is whole chunks of 16-bit values.
  [[nodiscard]] MPK_HOST_DEVICE constexpr bool stores_chunks() const {
    return is_half(heads.shape.output) && !heads.shape.padded();
  }
};
MPK_FIELDS(Variant, heads, tile_keys, packed_output);

/// The number of a task's item in a round. Items get shorter as they go, so the turns run back and
/// forth.
MPK_HOST_DEVICE constexpr int item_in_round(int round, int turn, int turns) {
  return round * turns + (round % 2 == 0 ? turn : turns - 1 - turn);
}

/// On the GPU an item travels in a descriptor.
struct Item {
  int row;                   ///< The sequence's first.
  int first_query, queries;  ///< A sequence's query j is row j / group, member j % group.
  int head;
  int position;            ///< Of that row.
  int first_key, end_key;  ///< That any of its queries sees. The first starts a page.

  static MPK_HOST_DEVICE int count(const Variant& v, int rows) {
    return ceil_div(rows * v.heads.shape.group, v.item_queries()) * v.heads.key_heads;
  }

  /// A sequence's last queries come first. With a negative position they see no key, and give
  /// zeros.
  static MPK_HOST_DEVICE Item at(int index, const Variant& v, int row, int rows, int position,
                                 int window) {
    const int group = v.heads.shape.group;
    const int first = (count(v, rows) - 1 - index) / v.heads.key_heads * v.item_queries();
    Item item{row,
              first,
              lesser(v.item_queries(), rows * group - first),
              index % v.heads.key_heads,
              position,
              0,
              0};
    if (position < 0) return item;
    item.first_key = greater(0, position + first / group - window + 1) / kPageTokens * kPageTokens;
    item.end_key = position + (first + item.queries - 1) / group + 1;
    return item;
  }

  static MPK_HOST_DEVICE Item of(const Tile& t) {
    return {t.row, t.column, t.rows, t.columns, t.slice, t.k, t.depth};
  }
  [[nodiscard]] MPK_HOST_DEVICE Tile tile() const {
    return {row, queries, first_query, head, first_key, end_key, position};
  }

  [[nodiscard]] MPK_HOST_DEVICE int first_tile_key(const Variant& v) const {
    return first_key / v.tile_keys * v.tile_keys;
  }
  [[nodiscard]] MPK_HOST_DEVICE int tiles(const Variant& v) const {
    return ceil_div(end_key - first_tile_key(v), v.tile_keys);
  }
  /// Of its first query, among the packed ones.
  [[nodiscard]] MPK_HOST_DEVICE int first_line(const Variant& v) const {
    return row * v.heads.shape.group + first_query;
  }

  [[nodiscard]] MPK_HOST_DEVICE char* output(const Variant& v, const Operand& matrix, int query,
                                             int dimension) const {
    const attention::Variant& s = v.heads.shape;
    const u32 own = first_query + query;
    return linear::address_of(matrix, v.packed_output, s.output,
                              row + static_cast<int>(own / s.group),
                              (head * s.group + own % s.group) * s.head_size + dimension);
  }
};

}  // namespace mpk::prompt
