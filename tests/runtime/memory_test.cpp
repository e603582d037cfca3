#include "runtime/device/memory.h"

#include <sstream>

#include "tests/support/catch.h"

namespace mpk::test {

TEST_CASE("memory that the page cache holds counts as available") {
  std::istringstream meminfo(
      "MemTotal:       128000000 kB\n"
      "MemFree:          2000000 kB\n"
      "MemAvailable:   100000000 kB\n"
      "Cached:          98000000 kB\n");
  CHECK(available_bytes(meminfo) == size_t{100'000'000} * 1024);
}

}  // namespace mpk::test
