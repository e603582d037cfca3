// logit[i, j] = sum over heads h of weight[i, h] ReLU(query[i, h] . key[j])
//
// Neighbouring rows that see the same keys form a group, and a warp scores a chunk of 32 columns
// for a whole group at once. A tile is up to 32 groups. The `depth` tasks of a tile share out the
// chunks that its ranges make live, and this one takes share `slice`.
#pragma once

#include "tasks/common/base.h"

namespace mpk::mqa {

enum Operands {
  kQuery,
  kQueryScales,
  kKey,
  kKeyScales,
  kWeights,
  kStarts,
  kEnds,
  kPages,
  kBlocks,
  kOutput
};
enum Scalars {
  kColumns,
  kTokens,        ///< That a sequence has room for.
  kKeyRows,       ///< In all pages together.
  kSequenceRows,  ///< Rows that share a row of the page table.
};

constexpr int kChunk = 32;
constexpr int kTileGroups = 32;
constexpr int kScaleGroup = 32;
/// A group's queries, widened to bf16, lie in one or two stages of this size.
constexpr int kQueryStageBytes = 16 * 1024;

constexpr bool has_heads(i64 heads) { return heads == 16 || heads == 32 || heads == 64; }
constexpr bool has_head_size(i64 size) { return size == 32 || size == 64 || size == 128; }
constexpr bool has_page(i64 tokens) {
  return tokens == 32 || tokens == 64 || tokens == 128 || tokens == 256;
}
constexpr bool has_block(i64 tokens) { return tokens == 8 || tokens == 16; }
constexpr bool has_codes(DType type) {
  return type == DType::fp8_e4m3 || type == DType::fp8_e5m2 || type == DType::fp4_e2m1;
}

struct Variant {
  /// Scales are absent, an f32 for each vector, or a UE8M0 for each kScaleGroup of its values.
  DType query, query_scales, key, key_scales;
  DType weights, output;
  int heads, head_size;
  int group_rows;
  int has_starts;
  int page_tokens;   ///< 0 without pages.
  int block_tokens;  ///< 0 without a list of blocks.

  [[nodiscard]] MPK_HOST_DEVICE constexpr int query_bytes() const { return heads * head_size * 2; }
  [[nodiscard]] MPK_HOST_DEVICE constexpr int stage_rows() const {
    return kQueryStageBytes / query_bytes();
  }
  [[nodiscard]] MPK_HOST_DEVICE constexpr int most_group_rows() const {
    return block_tokens != 0 ? 1 : lesser(2 * stage_rows(), 8);
  }
  [[nodiscard]] MPK_HOST_DEVICE constexpr int vector_bytes() const {
    return head_size * bits_of(key) / 8;
  }
  [[nodiscard]] MPK_HOST_DEVICE constexpr int scale_bytes(DType scales) const {
    return scales == DType::f32 ? 4 : head_size / kScaleGroup;
  }
};
MPK_FIELDS(Variant, query, query_scales, key, key_scales, weights, output, heads, head_size,
           group_rows, has_starts, page_tokens, block_tokens);

}  // namespace mpk::mqa
