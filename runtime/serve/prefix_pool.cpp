#include "runtime/serve/prefix_pool.h"

#include <utility>

namespace mpk {

int PrefixPool::take() {
  const int slot = pool_.take();
  if (const auto entry = std::exchange(entries_[slot], std::nullopt)) slots_.erase(*entry);
  return slot;
}

int PrefixPool::hold(u64 entry) {
  const int slot = slots_.at(entry);
  pool_.hold(slot);
  return slot;
}

void PrefixPool::keep(int slot, u64 entry) {
  if (slots_.emplace(entry, slot).second) entries_[slot] = entry;
}

}  // namespace mpk
