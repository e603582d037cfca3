// Causal attention of new rows over their sequences' paged caches and over each other.
//
// It also adds the new keys and values to the caches. The work of up to 32 sequences and one key
// head is cut into items as the positions say, and several tasks take those in turn.
//
// A cache is packed as a weight with a row for each token, so old keys stream as weights do.
#pragma once

#include "tasks/formats/narrow.h"
#include "tasks/gemm/linear/layout.h"
#include "tasks/pipeline/config.h"

namespace mpk::attention {

enum Operands {
  kQueries,
  kKeys,
  kValues,
  kPositions,
  kRowStarts,
  kPages,
  kKeyCache,
  kValueCache,
  kQueryGain,
  kKeyGain,
  kFrequencies,
  kPartials,
  kArrivals,  ///< For each sequence, key head and block of queries: the splits that have finished.
  kOutput,
  /// A descriptor has no room for more, so a task has sinks or norms, but not both.
  kSinks = kQueryGain,
  kCacheScales = kFrequencies,  ///< Those of an FP8 cache come before the frequencies.
};

/// The queries are multiplied by the keys' scale and the results by the values', so the products
/// take the codes as they are.
enum CacheScales { kKeyScale, kValueScale, kInverseKeyScale, kInverseValueScale, kScaleFloats };

/// An element of an FP8 cache.
MPK_HOST_DEVICE constexpr u32 pair_codes(float key, float value) {
  return to_narrow(DType::fp8_e4m3, key) | to_narrow(DType::fp8_e4m3, value) << 8;
}

enum Scalars {
  kWindow,  ///< Keys that a query sees, its own included.
  kQueryEpsilon,
  kKeyEpsilon,
  kTablePages,  ///< In one sequence's page table.
  kPoolPages,   ///< In a cache.
  kPosition,    ///< Of an item's first row; the table holds 0.
  kSplits,      ///< Of an item's history; the table holds 0.
  kSequence,    ///< Of an item; the table holds 0.
};

constexpr int kPageTokens = 64;
constexpr int kNoWindow = 1 << 30;
constexpr int kTileSequences = 32;  ///< One for each lane of the loader.
constexpr int kMaxSplits = 32;
constexpr int kUnsplitPages = 3;  ///< One SM is through these before a merge would be.
constexpr int kWarpQueries = 8;   ///< The tensor core's narrow operand.
constexpr int kWarpKeys = 16;     ///< And its wide one.

/// Below any score. A finite value needs no special case for a query that has seen no key.
constexpr float kNoScore = -0x1p127F;

MPK_HOST_DEVICE constexpr bool has_head_size(i64 size) {
  return size == 512 || (size > 0 && size <= 256 && size % 4 == 0);
}

struct Variant {
  DType type;  ///< Of queries, keys, values, gains and 16-bit caches.
  int head_size;
  int group;          ///< Query heads for each key head.
  int sequence_rows;  ///< New rows of each sequence or, if they are ragged, of all together.
  int sequences;
  int ragged_rows;  ///< The positions have row starts.
  /// An earlier task writes the positions, the pages or the caches, so the loader waits for the
  /// event.
  int waits;
  int least_pages;  ///< That are worth a split of their own.
  int most_splits;
  int norm;
  int rope;
  DType output;
  int both_ways;    ///< A row also sees its sequence's later new rows.
  int skips_first;  ///< No row sees position 0.
  int scale_bits;   ///< Of the f32 that multiplies the scores. 0 stands for 1 / sqrt(head_size).
  DType sinks;      ///< One more score for each query head, which has no value.
  int plus_one;     ///< The norms multiply by 1 + gain.
  int value_norm;   ///< Values are normalised too, with the keys' epsilon and no gain.
  int rotary_size;  ///< If it is not 0, RoPE turns only this many values of a head.
  int cache_only;   ///< It has no new keys: the caches hold those of its rows already.
  int fp8_cache;    ///< kKeyCache holds the codes of both keys and values: see fp8.cuh.
  int polls;        ///< Its queries, keys, values and output are mailboxes.

  /// Whether a query at `position` attends to the key at `token`.
  [[nodiscard]] MPK_HOST_DEVICE constexpr bool sees(int position, int token, u32 window) const {
    const int age = position - token;
    if (both_ways && age < 0) return static_cast<u32>(-age) < window;
    // As a shorter window, it takes no register in the loop over keys.
    if (skips_first && position < static_cast<int>(window)) window = position;
    return static_cast<u32>(age) < window;
  }

  /// A head takes this many values in the cache and in the ring. If that is more than it has, each
  /// of its halves is padded with zeros, so that the values which RoPE pairs stay half a head
  /// apart.
  [[nodiscard]] MPK_HOST_DEVICE constexpr int width() const {
    return head_size > 128 ? round_up(head_size, 256) : greater(64, round_up(head_size, 32));
  }
  [[nodiscard]] MPK_HOST_DEVICE constexpr bool padded() const { return width() != head_size; }
  [[nodiscard]] MPK_HOST_DEVICE constexpr linear::Padding padding() const {
    return sliced() ? linear::Padding{} : linear::Padding{head_size / 2, width() / 2};
  }

  [[nodiscard]] MPK_HOST_DEVICE constexpr int turned_values() const {
    return rotary_size != 0 ? rotary_size : head_size;
  }
  [[nodiscard]] MPK_HOST_DEVICE constexpr int first_frequency() const {
    return fp8_cache ? kScaleFloats : 0;
  }
  [[nodiscard]] MPK_HOST_DEVICE constexpr int caches() const { return fp8_cache ? 1 : 2; }
  /// A lane turns eight pairs or none.
  [[nodiscard]] MPK_HOST_DEVICE constexpr bool can_turn(int values) const {
    return values == head_size ||
           (values > 0 && values < head_size && values % 16 == 0 && !padded());
  }

  /// The tokens that the caches hold of a sequence with this position and these new rows.
  [[nodiscard]] MPK_HOST_DEVICE constexpr int cached_tokens(int position, int rows) const {
    return cache_only && position >= 0 ? position + rows : greater(position, 0);
  }

  /// The sums of a head of 512 do not fit in a warp's registers. So each warp takes a slice of
  /// the head, and the warps add up their parts of the scores.
  [[nodiscard]] MPK_HOST_DEVICE constexpr bool sliced() const { return width() > 256; }
  [[nodiscard]] MPK_HOST_DEVICE constexpr bool has_many_queries() const {
    return sequence_rows * group > 32;
  }

  /// With many queries each warp takes eight of them, and all keys. With few, the warps share
  /// them and take the keys in turn. A sequence's query j is row j / group, head j % group.
  [[nodiscard]] MPK_HOST_DEVICE constexpr bool wide() const {
    return has_many_queries() && !sliced();
  }
  /// The warps that have the same queries and keys, and each sum a slice of the values.
  [[nodiscard]] MPK_HOST_DEVICE constexpr int sum_slices() const {
    return sliced() ? kMathWarps : width() > 128 ? 2 : 1;
  }
  /// An item's sets of eight queries. Each item reads its keys for itself, so a second set halves
  /// what a round of drafts reads. A small head loses more by the longer item than it gains.
  [[nodiscard]] MPK_HOST_DEVICE constexpr int query_sets() const {
    if (wide()) return kMathWarps / sum_slices();
    return sequence_rows * group > 2 * kWarpQueries && width() > 64 && sum_slices() == 1 ? 2 : 1;
  }
  /// Of this many warps in a row, each has its own set of queries and slice.
  [[nodiscard]] MPK_HOST_DEVICE constexpr int shares() const { return query_sets() * sum_slices(); }
  [[nodiscard]] MPK_HOST_DEVICE constexpr int item_queries() const {
    return kWarpQueries * query_sets();
  }
  [[nodiscard]] MPK_HOST_DEVICE constexpr int query_blocks() const {
    return ceil_div(sequence_rows * group, item_queries());
  }

  /// A stage holds the blocks of a key head for some tokens, then those of its values. A head of
  /// 96 starts at either end of two blocks.
  [[nodiscard]] MPK_HOST_DEVICE constexpr int blocks() const {
    return ceil_div(width(), linear::kBlockK);
  }
  [[nodiscard]] MPK_HOST_DEVICE constexpr int first_chunk(int head) const {
    return head * (width() / 8 % 8) % 8;
  }
  [[nodiscard]] MPK_HOST_DEVICE constexpr int stage_tokens() const {
    return kPageTokens / blocks();
  }
  [[nodiscard]] MPK_HOST_DEVICE constexpr int stages_for(u32 tokens) const {
    return static_cast<int>(ceil_div(tokens, stage_tokens()));
  }
  [[nodiscard]] MPK_HOST_DEVICE constexpr int block_bytes() const {
    return stage_tokens() * linear::kLineBytes;
  }
  [[nodiscard]] MPK_HOST_DEVICE constexpr int stage_bytes() const {
    return caches() * blocks() * block_bytes();
  }
  [[nodiscard]] MPK_HOST_DEVICE constexpr int value_offset() const {
    return fp8_cache ? 0 : stage_bytes() / 2;
  }
  [[nodiscard]] MPK_HOST_DEVICE constexpr int query_stage_bytes() const {
    return blocks() * kWarpQueries * linear::kLineBytes;
  }

  /// One split's partial result is its weighted sum of values, then its largest score, in powers
  /// of two, and its sum of weights.
  [[nodiscard]] MPK_HOST_DEVICE constexpr int partial_floats() const { return width() + 4; }
  [[nodiscard]] MPK_HOST_DEVICE constexpr i64 partial_column(int head, int split) const {
    return (i64{head} * most_splits + split) * partial_floats();
  }

  /// Warps that share queries add their results through scratch, this many dimensions of each slice
  /// at a time.
  [[nodiscard]] MPK_HOST_DEVICE constexpr int shared_queries() const {
    return lesser(kWarpQueries, sequence_rows * group);
  }
  [[nodiscard]] MPK_HOST_DEVICE constexpr int round_size() const {
    const int own = width() / sum_slices();
    int size = own;
    while (size * shares() * shared_queries() > thread_columns() * kMathThreads || own % size != 0)
      size -= 16;
    return size;
  }
  /// That a thread finishes in each such round.
  [[nodiscard]] MPK_HOST_DEVICE constexpr int thread_columns() const {
    return query_sets() * (width() * shared_queries() > 2 * kMathThreads ? 2 : 1);
  }
  [[nodiscard]] MPK_HOST_DEVICE constexpr int scratch_bytes() const {
    if (sliced()) return 2 * kMathThreads * 2 * 4;
    return wide() ? 0 : kMathWarps * shared_queries() * (round_size() + 4) * 4;
  }
};
MPK_FIELDS(Variant, type, head_size, group, sequence_rows, sequences, ragged_rows, waits,
           least_pages, most_splits, norm, rope, output, both_ways, skips_first, scale_bits, sinks,
           plus_one, value_norm, rotary_size, cache_only, fp8_cache, polls);

/// The rows of one sequence that are live.
struct Run {
  int row, rows;
  bool valid = true;  ///< If not, `row` is the row start that is out of order.
};

/// A task of the table. Its tile has the rows of its sequences or, if they are ragged, all rows.
struct Share {
  int first_sequence;
  int head, heads;  ///< Of the keys.
  int turn, turns;  ///< It takes every `turns`th item, from number `turn` on.

  static MPK_HOST_DEVICE Share of(const Tile& t) {
    return {t.k, t.column, t.columns, t.slice, t.depth};
  }

  [[nodiscard]] MPK_HOST_DEVICE int end_sequence(const Variant& v) const {
    return lesser(v.sequences, first_sequence + kTileSequences);
  }

  [[nodiscard]] Tile tile(const Variant& v) const {
    return {.row = v.ragged_rows ? 0 : first_sequence * v.sequence_rows,
            .rows = (v.ragged_rows ? 1 : end_sequence(v) - first_sequence) * v.sequence_rows,
            .column = head,
            .columns = heads,
            .k = first_sequence,
            .depth = turns,
            .slice = turn};
  }

  /// Rows from `live_end` on are not live. `start(s)` loads a row start.
  template <class Start>
  static MPK_HOST_DEVICE Run run_of(const Variant& v, int sequence, int live_end, Start start) {
    if (!v.ragged_rows) {
      const int row = sequence * v.sequence_rows;
      return {row, lesser(v.sequence_rows, greater(0, live_end - row))};
    }
    if (sequence >= v.sequences) return {0, 0};
    const int row = start(sequence);
    const int end = sequence + 1 < v.sequences ? start(sequence + 1) : row;
    if (row < 0 || (sequence == 0 && row != 0)) return {row, 0, false};
    if (end < row) return {end, 0, false};
    return {row, greater(0, (sequence + 1 < v.sequences ? lesser(end, live_end) : live_end) - row)};
  }
};

/// The cached pages that a sequence's new rows can see, and the splits that share them. These
/// follow from its own position alone, so its results do not depend on other sequences.
struct History {
  int first_page, pages, splits;

  MPK_HOST_DEVICE History(const Variant& v, int position, int rows, int window)
      : first_page(greater(0, greater(position, 0) - window + 1) / kPageTokens),
        pages(static_cast<int>(
                  ceil_div(static_cast<u32>(v.cached_tokens(position, rows)), kPageTokens)) -
              first_page),
        splits(1) {
    // Powers of two share out evenly over the tasks.
    while (pages > kUnsplitPages && splits < v.most_splits && 2 * splits * v.least_pages <= pages)
      splits *= 2;
    splits = lesser(splits, v.most_splits);
  }

  [[nodiscard]] MPK_HOST_DEVICE int first_key(int split) const {
    return (first_page + pages * split / splits) * kPageTokens;
  }
};

/// Some queries of one sequence and key head, against one split of its history. The last split
/// also takes the new keys, and its last queries write those to the cache. On the GPU an item
/// travels in a descriptor.
struct Item {
  int row, rows;  ///< The sequence's live rows.
  int head;
  int first_query;
  int first_key, old_keys;
  int split, splits;
  int position;
  int sequence;

  /// How many items a sequence has. One with a negative position sees no key, and gives zeros.
  static MPK_HOST_DEVICE int count(const Variant& v, int rows, int position, int window) {
    return ceil_div(rows * v.group, v.item_queries()) * History(v, position, rows, window).splits;
  }

  static MPK_HOST_DEVICE Item at(int index, const Variant& v, int sequence, int row, int rows,
                                 int head, int position, int window) {
    const History history(v, position, rows, window);
    const int split = index % history.splits;
    const int first_key = history.first_key(split);
    const int old_keys =
        lesser(history.first_key(split + 1), v.cached_tokens(position, rows)) - first_key;
    return {row,       rows,     head,  index / history.splits * v.item_queries(),
            first_key, old_keys, split, history.splits,
            position,  sequence};
  }

  static MPK_HOST_DEVICE Item of(const Descriptor& task) {
    const Tile& t = task.tile;
    return {t.row,
            t.rows,
            t.column,
            t.columns,
            t.k,
            t.depth,
            t.slice,
            task.scalars[kSplits],
            task.scalars[kPosition],
            task.scalars[kSequence]};
  }

  MPK_HOST_DEVICE void put_in(Descriptor& task) const {
    task.tile = {row, rows, head, first_query, first_key, old_keys, split};
    task.scalars[kPosition] = position;
    task.scalars[kSplits] = splits;
    task.scalars[kSequence] = sequence;
  }

  [[nodiscard]] MPK_HOST_DEVICE int queries(const Variant& v) const {
    return lesser(v.item_queries(), rows * v.group - first_query);
  }
  [[nodiscard]] MPK_HOST_DEVICE int query_stages(const Variant& v) const {
    return v.query_sets() > 1 ? ceil_div(queries(v), kWarpQueries) : 1;
  }
  [[nodiscard]] MPK_HOST_DEVICE int new_keys(const Variant& v) const {
    if (v.cache_only || first_key + old_keys != position) return 0;
    return v.both_ways ? rows : (first_query + queries(v) - 1) / v.group + 1;
  }
  [[nodiscard]] MPK_HOST_DEVICE bool appends(const Variant& v) const {
    return first_query + queries(v) == rows * v.group;
  }
  /// The row of the page table that holds the page of a token.
  [[nodiscard]] MPK_HOST_DEVICE int table_row(int table_pages, int token) const {
    return sequence * table_pages + token / kPageTokens;
  }

  // Addresses for the item's query number `query`.
  [[nodiscard]] MPK_HOST_DEVICE char* output(const Variant& v, const Descriptor& task,
                                             int query) const {
    query += first_query;
    return task.operands[kOutput].row(row + query / v.group) +
           (head * v.group + query % v.group) * v.head_size * size_of(v.output);
  }
  [[nodiscard]] MPK_HOST_DEVICE char* partial(const Variant& v, const Descriptor& task, int query,
                                              int of_split) const {
    query += first_query;
    return task.operands[kPartials].row(row + query / v.group) +
           v.partial_column(head * v.group + query % v.group, of_split) * 4;
  }
  [[nodiscard]] MPK_HOST_DEVICE int* arrivals(const Variant& v, const Descriptor& task) const {
    return reinterpret_cast<int*>(task.operands[kArrivals].row(sequence)) +
           head * v.query_blocks() + first_query / v.item_queries();
  }
};

}  // namespace mpk::attention
