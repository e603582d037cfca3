// Typed access to JSON, with errors for the person who wrote it.
#pragma once

#include <string>
#include <vector>

#include "runtime/io/json.h"
#include "tasks/common/base.h"

namespace mpk {

/// Throws `unknown WHAT "name"`, with a known name that is close, or else a list of them.
[[noreturn]] void fail_unknown(std::string_view what, std::string_view name,
                               const std::vector<std::string_view>& known);

// Each of these throws an error that names `what`, and says what the value is instead.
const Json& as_object(const Json& value, std::string_view what);
const Json& as_list(const Json& value, std::string_view what);  ///< Not empty.
const std::string& as_name(const Json& value, std::string_view what);
i64 as_positive_integer(const Json& value, std::string_view what);
double as_positive_number(const Json& value, std::string_view what);
double as_number(const Json& value, std::string_view what);
bool as_flag(const Json& value, std::string_view what);  ///< False for false, 0 and null.
DType as_dtype(const Json& value);

const Json& require(const Json& object, std::string_view key);
void allow_keys(const Json& object, const std::vector<std::string_view>& known);

template <class Map>
std::vector<std::string_view> keys_of(const Map& map) {
  std::vector<std::string_view> keys;
  keys.reserve(map.size());
  for (const auto& entry : map) keys.push_back(entry.first);
  return keys;
}

}  // namespace mpk
