#include "runtime/serve/prefix_cache.h"

#include <utility>

#include "tasks/attention/paged/params.h"

namespace mpk {

PrefixCache::Key PrefixCache::key_after(const Chain& chain, std::span<const int> tokens,
                                        const std::string& salt) {
  const auto own =
      tokens.subspan(size_t{attention::kPageTokens} * chain.pages, attention::kPageTokens);
  return {chain.last, chain.pages == 0 ? salt : "", {own.begin(), own.end()}};
}

std::optional<int> PrefixCache::follow(Chain& chain, std::span<const int> tokens,
                                       const std::string& salt) const {
  if (std::ssize(tokens) / attention::kPageTokens <= chain.pages) return std::nullopt;
  const auto found = entries_.find(key_after(chain, tokens, salt));
  if (found == entries_.end()) return std::nullopt;
  chain = {chain.pages + 1, found->second.serial};
  return found->second.page;
}

void PrefixCache::add(Chain& chain, std::span<const int> tokens, const std::string& salt,
                      int page) {
  const auto [entry, is_new] =
      entries_.try_emplace(key_after(chain, tokens, salt), Entry{page, ++serials_});
  if (is_new) entries_of_[page] = entry;
  chain = {chain.pages + 1, entry->second.serial};
}

void PrefixCache::forget(int page) {
  if (const auto entry = std::exchange(entries_of_[page], std::nullopt)) entries_.erase(*entry);
}

}  // namespace mpk
