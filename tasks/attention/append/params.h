// The first half of attention on a wide worker. It normalises and rotates the new queries and keys,
// adds the keys and values to the caches, and packs the queries.
//
// A task takes every `depth`th row from row `k` on. The operands and scalars are attention's.
#pragma once

#include "tasks/attention/paged/params.h"

namespace mpk::append {

/// A packed matrix. Row r's query of member m of its group is line r x group + m, and each key head
/// starts a block.
constexpr int kPackedQueries = attention::kPartials;

struct Variant {
  attention::Variant shape;
  int key_heads;

  [[nodiscard]] MPK_HOST_DEVICE constexpr int first_query_chunk(int head) const {
    return head * shape.blocks() * 8;
  }
};
MPK_FIELDS(Variant, shape, key_heads);

}  // namespace mpk::append
