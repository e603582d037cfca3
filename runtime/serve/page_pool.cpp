#include "runtime/serve/page_pool.h"

namespace mpk {

PagePool::PagePool(int pages) : users_(pages), places_(pages) {
  for (int page = 0; page < pages; ++page) places_[page] = idle_.insert(idle_.end(), page);
}

int PagePool::take() {
  const int page = idle_.front();
  hold(page);
  return page;
}

void PagePool::hold(int page) {
  if (users_[page]++ == 0) idle_.erase(places_[page]);
}

void PagePool::release(int page, bool worth_keeping) {
  if (--users_[page] == 0)
    places_[page] = idle_.insert(worth_keeping ? idle_.end() : idle_.begin(), page);
}

}  // namespace mpk
