#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tasks/common/base.h"

namespace mpk {

/// Finds the full pages that hold the keys and values of some tokens. An entry's key is the tokens
/// themselves and the entry before it, so no collision of hashes can give a wrong page.
class PrefixCache {
 public:
  /// A run of entries from a sequence's start.
  struct Chain {
    int pages = 0;
    u64 last = 0;  ///< The serial number of its last entry.
  };

  explicit PrefixCache(int pages) : entries_of_(pages) {}

  /// The page that follows `chain` in a sequence of these tokens. If there is one, it joins the
  /// chain.
  std::optional<int> follow(Chain& chain, std::span<const int> tokens,
                            const std::string& salt) const;
  /// Extends the chain by this page, or by one that has the same tokens already.
  void add(Chain& chain, std::span<const int> tokens, const std::string& salt, int page);
  /// Before the page is written again.
  void forget(int page);

  [[nodiscard]] bool has(int page) const { return entries_of_[page].has_value(); }
  [[nodiscard]] int size() const { return static_cast<int>(entries_.size()); }

 private:
  /// The entry before, the salt if there is none, and the tokens.
  using Key = std::tuple<u64, std::string, std::vector<int>>;
  struct Entry {
    int page;
    u64 serial;
  };

  static Key key_after(const Chain& chain, std::span<const int> tokens, const std::string& salt);

  std::map<Key, Entry> entries_;
  std::vector<std::optional<std::map<Key, Entry>::iterator>> entries_of_;  ///< By page.
  u64 serials_ = 0;
};

}  // namespace mpk
