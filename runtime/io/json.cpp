#include "runtime/io/json.h"

#include <sys/mman.h>

#include <algorithm>
#include <set>

#include "runtime/io/fail.h"
#include "runtime/io/file.h"

namespace mpk {
namespace {

// The memory that parsing takes, besides the text of strings. A value's slot in a list is counted
// three times: the list doubles as it grows, and destroying it makes another.
constexpr size_t kSlotBytes = 3 * sizeof(Json);
constexpr size_t kNodeBytes = 96;  ///< A key, a string, a list or an object.
/// A reader may hold this many copies of a document.
constexpr size_t kJsonCopies = 4;

/// A first pass that builds nothing, so that a text past a limit is refused at once.
class Checker final : public Json::json_sax_t {
 public:
  explicit Checker(size_t max_values) : max_values_(max_values) {}

  [[nodiscard]] size_t parsed_bytes() const { return values_ * kSlotBytes + nodes_ * kNodeBytes; }

  bool start_object(size_t /*size*/) override { return open(); }
  bool start_array(size_t /*size*/) override { return open(); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(std::string& key) override {
    if (!keys_.back().insert(key).second)
      fail("the key {} appears twice in one object", quote(key));
    ++nodes_;
    return true;
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    const std::string_view text = error.what();  // "[json.exception.parse_error.101] ..."
    fail("not valid JSON: {}", text.substr(text.find(' ') + 1, 300));
  }

  bool null() override { return add_value(); }
  bool boolean(bool /*value*/) override { return add_value(); }
  bool number_integer(std::int64_t /*value*/) override { return add_value(); }
  bool number_unsigned(std::uint64_t /*value*/) override { return add_value(); }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return add_value(); }
  bool string(std::string& /*value*/) override { return add_node(); }
  bool binary(Json::binary_t& /*value*/) override { return add_node(); }

 private:
  bool add_value() {
    if (++values_ > max_values_) fail("JSON has more than the limit of {} values", max_values_);
    return true;
  }
  bool add_node() {
    ++nodes_;
    return add_value();
  }
  bool open() {
    if (keys_.size() == kMaxJsonDepth) {
      fail("JSON is nested deeper than the limit of {} levels", kMaxJsonDepth);
    }
    keys_.emplace_back();
    return add_node();
  }
  bool close() {
    keys_.pop_back();
    return true;
  }

  size_t max_values_;
  size_t values_ = 0, nodes_ = 0;
  std::vector<std::set<std::string>> keys_;
};

/// Json's destructor allocates, so a process that runs out of memory while it holds a document
/// aborts. This asks the system first, without touching the memory.
void expect_json_room(size_t bytes) {
  void* room = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (room == MAP_FAILED) {
    fail("there is not enough memory to read this JSON, which may take {}",
         byte_count(static_cast<double>(bytes)));
  }
  munmap(room, bytes);
}

}  // namespace

Json parse_json(std::string_view text, size_t max_values) {
  size_t bytes = text.size();
  try {
    Checker checker(max_values);
    Json::sax_parse(text, &checker);
    bytes += checker.parsed_bytes();
  } catch (const std::bad_alloc&) {
    fail("there is not enough memory to read this JSON");
  }
  expect_json_room(kJsonCopies * bytes);
  return Json::parse(text);
}

Json read_json_object(const std::filesystem::path& path) {
  const std::string text = read_file(path, kMaxJsonBytes);
  Json json = in_context(path.string(), [&] { return parse_json(text); });
  if (!json.is_object()) fail("{}: it is not a JSON object", path.string());
  return json;
}

Json get(const Json& object, const char* key, const Json& otherwise) {
  return object.contains(key) && !object[key].is_null() ? object[key] : otherwise;
}

bool has_reals(const Json& json) {
  return json.is_structured() ? std::any_of(json.begin(), json.end(), has_reals)
                              : json.is_number_float();
}

std::string to_text(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace mpk
