#pragma once

#include "tasks/attention/append/params.h"
#include "tasks/attention/paged/host.h"

namespace mpk::append {

/// Also for the task that follows, which has the same tile.
bool accepts(const Variant& v, const Tile& tile, std::span<const int> scalars);
/// Of the sequences, the caches and the packed queries.
std::vector<Access> shared_accesses(const Variant& v, bool write, const Tile& tile,
                                    std::span<const int> scalars);

}  // namespace mpk::append
