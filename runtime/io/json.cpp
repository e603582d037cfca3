#include "runtime/io/json.h"

#include <algorithm>
#include <set>

#include "runtime/io/fail.h"
#include "runtime/io/file.h"

namespace mpk {
namespace {

/// A first pass that builds nothing, so that a hostile nesting is refused at once.
class Checker final : public Json::json_sax_t {
 public:
  bool start_object(size_t /*size*/) override { return open(); }
  bool start_array(size_t /*size*/) override { return open(); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(std::string& key) override {
    if (!keys_.back().insert(key).second)
      fail("the key {} appears twice in one object", quote(key));
    return true;
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    const std::string_view text = error.what();  // "[json.exception.parse_error.101] ..."
    fail("not valid JSON: {}", text.substr(text.find(' ') + 1, 300));
  }

  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(std::int64_t /*value*/) override { return true; }
  bool number_unsigned(std::uint64_t /*value*/) override { return true; }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return true; }
  bool string(std::string& /*value*/) override { return true; }
  bool binary(Json::binary_t& /*value*/) override { return true; }

 private:
  bool open() {
    if (keys_.size() == kMaxJsonDepth) {
      fail("JSON is nested deeper than the limit of {} levels", kMaxJsonDepth);
    }
    keys_.emplace_back();
    return true;
  }
  bool close() {
    keys_.pop_back();
    return true;
  }

  std::vector<std::set<std::string>> keys_;
};

}  // namespace

Json parse_json(std::string_view text) {
  Checker checker;
  Json::sax_parse(text, &checker);
  return Json::parse(text);
}

Json read_json_object(const std::filesystem::path& path) {
  const std::string text = read_file(path, kMaxJsonBytes);
  Json json = in_context(path.string(), [&] { return parse_json(text); });
  if (!json.is_object()) fail("{}: it is not a JSON object", path.string());
  return json;
}

bool has_reals(const Json& json) {
  return json.is_structured() ? std::any_of(json.begin(), json.end(), has_reals)
                              : json.is_number_float();
}

std::string to_text(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace mpk
