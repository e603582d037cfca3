#include "runtime/serve/window_pages.h"

#include <algorithm>
#include <utility>

#include "tasks/attention/paged/params.h"

namespace mpk {

using attention::kPageTokens;

int WindowPages::first_page(i64 position) const {
  return static_cast<int>((window_ == 0 ? position : greater(position - window_ + 1, 0)) /
                          kPageTokens);
}

int WindowPages::missing(const Sequence& sequence, int tokens) const {
  return ceil_div(greater(tokens - reach(sequence), 0), kPageTokens);
}

int WindowPages::reach(const Sequence& sequence, int more) const {
  const i64 tokens = (std::ssize(sequence.window_pages) + more) * kPageTokens;
  return window_ == 0 ? INT32_MAX : static_cast<int>(lesser(tokens, INT32_MAX));
}

bool WindowPages::has_window(const Sequence& sequence) const {
  return sequence.window_start <= first_page(sequence.cached);
}

void WindowPages::resize(Sequence& sequence, int tokens) {
  if (window_ == 0) return;
  std::vector<int>& pages = sequence.window_pages;
  const int count = ceil_div(tokens, kPageTokens);
  for (; std::ssize(pages) > count; pages.pop_back()) {
    if (std::ssize(pages) > sequence.window_start) pool_.release(pages.back());
  }
  int& start = sequence.window_start = std::min(sequence.window_start, count);
  // The device may load a page that it then masks, so each entry stays the number of some page.
  for (; start < first_page(sequence.cached); ++start) pool_.release(pages[start]);
  while (std::ssize(pages) < count) pages.push_back(pool_.take());
}

void WindowPages::share(const Sequence& sequence) {
  if (window_ > 0) pool_.keep(sequence.window_pages[sequence.chain.pages - 1], sequence.chain.last);
}

bool WindowPages::can_resume(std::span<const u64> entries) const {
  return std::ranges::all_of(entries.subspan(first_page(std::ssize(entries) * kPageTokens)),
                             [&](u64 entry) { return pool_.has(entry); });
}

void WindowPages::resume(Sequence& sequence, std::span<const u64> entries) {
  if (window_ == 0) return;
  sequence.window_start = first_page(std::ssize(entries) * kPageTokens);
  sequence.window_pages.assign(sequence.window_start, 0);
  for (const u64 entry : entries.subspan(sequence.window_start))
    sequence.window_pages.push_back(pool_.hold(entry));
}

}  // namespace mpk
