// A graph's "dims": the named values that its sizes, settings and conditions refer to.
#pragma once

#include <map>
#include <optional>

#include "compiler/graph/fields.h"

namespace mpk {

class Dims {
 public:
  Dims(const Json& dims, const std::map<std::string, i64>& overrides);

  /// Those that are whole numbers.
  [[nodiscard]] std::map<std::string, i64> integers() const;

  /// A value itself, or that of the dim which it names.
  [[nodiscard]] const Json& resolve(const Json& value, std::string_view what) const;
  /// A positive integer, a dim, or dims and integers joined by * and /, which rounds up.
  [[nodiscard]] i64 size(const Json& value, std::string_view what) const;
  [[nodiscard]] i64 size_or_zero(const Json& value, std::string_view what) const;
  /// A dim that is a number, or a flag as 1 or 0.
  [[nodiscard]] double number(const std::string& name) const;
  [[nodiscard]] bool has(const std::string& name) const { return values_.contains(name); }
  [[nodiscard]] std::vector<std::string_view> names() const { return keys_of(values_); }
  /// Whether the "if" and "unless" of a tensor or a layer let it exist.
  [[nodiscard]] bool allow(const Json& object) const;
  /// Whether the value names a dim that is null, which leaves an optional field out.
  [[nodiscard]] bool is_unset(const Json& value) const;

  /// Checks the repeats, and refuses too many layers before any is made.
  i64 count_layers(const Json& layers, const std::string& path) const;

  /// Of the innermost repeat. A dim that is a list stands for this entry.
  std::optional<i64> index;

 private:
  [[nodiscard]] const Json& at(const std::string& name) const;

  std::map<std::string, Json> values_;
};

}  // namespace mpk
