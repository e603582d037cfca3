#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <string_view>

namespace mpk {

using Json = nlohmann::json;

constexpr size_t kMaxJsonBytes = size_t{64} << 20;
constexpr size_t kMaxJsonDepth = 64;
/// Each number, string, list and object counts as one. Parsed, a value takes many times the memory
/// of its text, so the limit on bytes does not bound that.
constexpr size_t kMaxJsonValues = 2'000'000;
/// The table of a graph with the most layers has about 150 values for each.
constexpr size_t kMaxPlanJsonValues = 32'000'000;

/// Throws InputError for bad syntax, nesting or values past their limits, a key that an object has
/// twice, or too little memory. Read all untrusted text with this, never with Json::parse.
Json parse_json(std::string_view text, size_t max_values = kMaxJsonValues);

/// Reads a file that must hold an object. Errors name the file.
Json read_json_object(const std::filesystem::path& path);

/// A key's value. Null counts as absent, and what is not an object has no keys.
Json get(const Json& object, const char* key, const Json& otherwise = {});

/// Whether it holds a number with a fraction or an exponent. To read one as an integer is undefined
/// if it is out of range.
bool has_reals(const Json& json);

/// One line of JSON, in which bytes that are not UTF-8 become U+FFFD.
std::string to_text(const Json& json);

}  // namespace mpk
