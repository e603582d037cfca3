// The limits that every reader of JSON shares.
#include "runtime/io/json.h"

#include <sys/resource.h>
#include <unistd.h>

#include <fstream>

#include "runtime/io/file.h"
#include "runtime/io/safetensors.h"
#include "tests/support/catch.h"
#include "tests/support/graphs.h"

namespace mpk::test {
namespace {

/// An object with a list of this many items.
std::string listing(std::string_view item, size_t count) {
  std::string text = R"({"a":[)";
  for (size_t i = 0; i < count; ++i) text.append(item).push_back(',');
  text.back() = ']';
  return text + "}";
}

/// While it lives, the process can map only this many more bytes.
class MemoryCap {
 public:
  explicit MemoryCap(size_t bytes) {
    size_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    getrlimit(RLIMIT_AS, &old_);
    const rlimit cap{pages * sysconf(_SC_PAGESIZE) + bytes, old_.rlim_max};
    setrlimit(RLIMIT_AS, &cap);
  }
  MemoryCap(const MemoryCap&) = delete;
  MemoryCap& operator=(const MemoryCap&) = delete;
  ~MemoryCap() { setrlimit(RLIMIT_AS, &old_); }

 private:
  rlimit old_{};
};

}  // namespace

TEST_CASE("each kind of JSON value counts against the limit") {
  for (const char* item : {"{}", "[]", "0", "-1", "0.5", "null", "true", R"("")"}) {
    CAPTURE(item);
    CHECK(parse_json(listing(item, 8), 10)["a"].size() == 8);
    check_has(error_of([&] { parse_json(listing(item, 9), 10); }), "limit of 10 values");
  }
}

TEST_CASE("a graph, a config and a safetensors header with too many values are refused") {
  const TempDir dir;
  const std::string text = listing("0", kMaxJsonValues);
  const u64 length = text.size();
  const std::string header = std::string(bytes_of(&length)) + text;
  const std::string limit = "more than the limit of 2000000 values";
  check_has(error_of([&] { compile_text(text, host_options()); }), limit);
  check_has(error_of([&] { read_json_object(dir.put("config.json", text)); }), limit);
  check_has(error_of([&] { return Safetensors(dir.put("header", header)); }), limit);
}

TEST_CASE("JSON that may not fit in memory is refused before it is built") {
  const std::string text = listing("{}", 200'000);
  CHECK(parse_json(text)["a"].size() == 200'000);
  const MemoryCap cap(size_t{32} << 20);
  check_has(error_of([&] { parse_json(text); }), "not enough memory");
}

}  // namespace mpk::test
