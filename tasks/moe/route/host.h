#pragma once

#include <algorithm>
#include <numeric>
#include <span>
#include <vector>

#include "tasks/moe/route/params.h"

namespace mpk::route {

/// The indices of the largest logits, largest first.
template <class Number>
std::vector<int> top_k(std::span<const Number> logits, int count) {
  std::vector<int> ids(logits.size());
  std::iota(ids.begin(), ids.end(), 0);
  std::ranges::stable_sort(ids, std::greater{},
                           [&](int id) { return key_of(static_cast<float>(logits[id])); });
  ids.resize(count);
  return ids;
}

}  // namespace mpk::route
