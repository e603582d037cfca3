// The logits of one group of rows, on mma.sync. Keys go from L2 straight to registers, where they
// meet every head of every row. The queries wait in shared memory.
#pragma once

#include "tasks/attention/mqa/vector.cuh"
#include "tasks/ptx/copy.cuh"

namespace mpk::mqa {

/// A warp loads, widens and multiplies by turns, and only other warps can hide those latencies. So
/// the stagers work as the math warps do.
constexpr int kWarps = kMathWarps + kStagerWarps;
MPK_DEVICE void sync_warps() { ptx::named_barrier<2, 32 * kWarps>(); }

/// Tokens, or chunks.
struct Range {
  int begin, end;
  [[nodiscard]] MPK_DEVICE bool has(int index) const { return index >= begin && index < end; }
};

template <Config C, Variant V>
class Group {
  using Pipe = Pipeline<C>;
  using Query = Vector<V, V.query, V.query_scales>;
  using Key = Vector<V, V.key, V.key_scales>;
  using Keys = u32[4][Key::kPairs];
  static constexpr int kNoKey = -1;
  static constexpr int kHeadTileBytes = 8 * V.head_size * 2;

 public:
  static MPK_DEVICE Range tokens_of(const Descriptor& task, int row) {
    return {V.has_starts ? greater(load_integer(task.operands[kStarts], row), 0) : 0,
            load_integer(task.operands[kEnds], row)};
  }

  /// `tokens` covers those of all its rows.
  MPK_DEVICE Group(const Descriptor& task, Thread me, int row, Range tokens, const u32 (&stages)[2])
      : task_(task), me_(me), row_(row), tokens_(tokens), stages_{stages[0], stages[1]} {}

  MPK_DEVICE void score(Range chunks) const {
    int chunk = chunks.begin + me_.warp;
    int key = find_key(chunk, chunks.end);
    prefetch(key);
    sync_warps();
    stage_queries();
    sync_warps();
#pragma unroll 1
    for (; chunk < chunks.end; chunk += kWarps) {
      // Each lane stands for a column. Its quad holds the keys of all four of its lanes.
      const u32 own_scales = Key::load_scales(task_.operands[kKeyScales], greater(key, 0));
      Key codes[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        codes[i].load(task_.operands[kKey].row(greater(in_quad(key, i), 0)), me_.lane % 4);
      }
      const int next_key = find_key(chunk + kWarps, chunks.end);
      prefetch(next_key);
      Keys keys;
#pragma unroll
      for (int i = 0; i < 4; ++i) codes[i].widen(keys[i], in_quad(own_scales, i), me_.lane % 4);
      const int column = chunk * kChunk + me_.lane;
#pragma unroll 1
      for (int r = 0; r < rows(); ++r) {
        const bool seen =
            key != kNoKey && (V.group_rows == 1 || tokens_of(task_, row_ + r).has(column));
        const float logit = logit_of(keys, r) * Key::outer_scale(own_scales);
        if (column < task_.scalars[kColumns]) {
          store_element<V.output>(task_.operands[kOutput].row(row_ + r), column,
                                  seen ? logit : -infinity());
        }
      }
      key = next_key;
    }
  }

 private:
  template <class T>
  static MPK_DEVICE T in_quad(T value, int thread) {
    return __shfl_sync(kAllLanes, value, thread, 4);
  }

  [[nodiscard]] MPK_DEVICE int rows() const {
    return V.group_rows == 1 ? 1 : lesser(V.group_rows, task_.tile.row + task_.tile.rows - row_);
  }

  /// The row of the keys for this lane's column of a chunk.
  [[nodiscard]] MPK_DEVICE int find_key(int chunk, int end) const {
    const int column = chunk * kChunk + me_.lane;
    if (chunk >= end || column >= task_.scalars[kColumns]) return kNoKey;
    int token = column;
    if constexpr (V.block_tokens != 0) {
      const int slots = task_.scalars[kColumns] / V.block_tokens;
      const int block =
          load_integer(task_.operands[kBlocks], row_ * slots + column / V.block_tokens);
      if (block < 0) return kNoKey;
      const int blocks = ceil_div(task_.scalars[kTokens], V.block_tokens);
      token = Pipe::checked_index(task_, block, blocks) * V.block_tokens + column % V.block_tokens;
    }
    if (!tokens_.has(token)) return kNoKey;
    if constexpr (V.page_tokens != 0) {
      const int first =
          row_ / task_.scalars[kSequenceRows] * (task_.scalars[kTokens] / V.page_tokens);
      const int page = load_integer(task_.operands[kPages], first + token / V.page_tokens);
      const int pages = task_.scalars[kKeyRows] / V.page_tokens;
      token = Pipe::checked_index(task_, page, pages) * V.page_tokens + token % V.page_tokens;
    }
    return token;
  }

  MPK_DEVICE void prefetch(int key) const {
    if (key == kNoKey) return;
#pragma unroll
    for (int byte = 0; byte < V.vector_bytes(); byte += 64) {
      ptx::prefetch_l2(task_.operands[kKey].row(key) + byte);
    }
    if constexpr (V.key_scales != kAbsent) ptx::prefetch_l2(task_.operands[kKeyScales].row(key));
  }

  [[nodiscard]] MPK_DEVICE u32 queries_of(int r) const {
    return (r < V.stage_rows() ? stages_[0] : stages_[1]) + r % V.stage_rows() * V.query_bytes();
  }

  /// The fragments of eight heads lie together, a word for each lane after another.
  MPK_DEVICE void stage_queries() const {
#pragma unroll 1
    for (int first = 8 * me_.warp; first < rows() * V.heads; first += 8 * kWarps) {
      const int r = first / V.heads;
      const int head = first % V.heads + me_.lane / 4;
      const int index = (row_ + r) * V.heads + head;
      Query codes;
      codes.load(task_.operands[kQuery].row(index), me_.lane % 4);
      const u32 scales = Query::load_scales(task_.operands[kQueryScales], index);
      const float weight = load_element<V.weights>(task_.operands[kWeights].row(row_ + r), head);
      u32 pairs[Query::kPairs];
      codes.widen(pairs, scales, me_.lane % 4);
#pragma unroll
      for (int i = 0; i < Query::kPairs; ++i) {
        ptx::store_shared32(queries_of(r) + head / 8 * kHeadTileBytes + 4 * (32 * i + me_.lane),
                            pairs[i]);
      }
      if (me_.lane % 4 == 0)
        Pipe::scratch()[r * V.heads + head] = weight * Query::outer_scale(scales);
    }
  }

  /// Of this lane's column, in the group's row `r`.
  [[nodiscard]] MPK_DEVICE float logit_of(const Keys& keys, int r) const {
    const u32 queries = queries_of(r) + 16 * me_.lane;
    const float* weights = Pipe::scratch() + r * V.heads + me_.lane % 4 * 2;
    float sums[4] = {};
#pragma unroll 1
    for (int head = 0; head < V.heads; head += 16) {
      float dots[2][2][4] = {};  // By eight heads, and by two keys.
#pragma unroll
      for (int p = 0; p < Key::kPairs; p += 4) {
#pragma unroll
        for (int n = 0; n < 2; ++n) {
          const ptx::Bits128 b =
              ptx::load_matrices(queries + (head / 8 + n) * kHeadTileBytes + p * 128);
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            const int key = i % 2 * 2;
            const int word = i / 2 * 2;
            const int at = p + word;
            const ptx::Bits128 a{
                {keys[key][at], keys[key + 1][at], keys[key][at + 1], keys[key + 1][at + 1]}};
            ptx::mma<DType::bf16>(dots[n][i % 2], a, b.word[word], b.word[word + 1]);
          }
        }
      }
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        const int key = i % 8 / 2;
        sums[key] += weights[head + i / 8 * 8 + i % 2] * fmaxf(dots[i / 8][key / 2][i % 4], 0);
      }
    }
    // Adds up the quad's heads, while each lane keeps half of its keys, and half again.
    const auto halve = [&](float low, float high, int bit) {
      const bool keeps_high = (me_.lane & bit) != 0;
      return (keeps_high ? high : low) + __shfl_xor_sync(kAllLanes, keeps_high ? low : high, bit);
    };
    const float even = halve(sums[0], sums[2], 2);
    return halve(even, halve(sums[1], sums[3], 2), 1);
  }

  const Descriptor& task_;
  Thread me_;
  int row_;
  Range tokens_;
  u32 stages_[2];
};

}  // namespace mpk::mqa
