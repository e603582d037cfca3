#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <string_view>

namespace mpk {

using Json = nlohmann::json;

constexpr size_t kMaxJsonBytes = size_t{64} << 20;
constexpr size_t kMaxJsonDepth = 64;

/// Throws InputError for bad syntax, nesting past the limit, or a key that an object has twice.
Json parse_json(std::string_view text);

/// Reads a file that must hold an object. Errors name the file.
Json read_json_object(const std::filesystem::path& path);

/// Whether it holds a number with a fraction or an exponent. To read one as an integer is undefined
/// if it is out of range.
bool has_reals(const Json& json);

/// One line of JSON, in which bytes that are not UTF-8 become U+FFFD.
std::string to_text(const Json& json);

}  // namespace mpk
