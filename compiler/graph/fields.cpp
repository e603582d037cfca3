#include "compiler/graph/fields.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "runtime/io/fail.h"
#include "runtime/io/tensor.h"

namespace mpk {
namespace {

constexpr size_t kMaxNameBytes = 256;
constexpr size_t kMostListed = 100;

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replace = diagonal + (std::tolower(letter & 255) == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replace, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

[[noreturn]] void fail_type(const Json& value, std::string_view what, std::string_view expected) {
  std::string actual;
  if (value.is_string()) {
    actual = quote(value.get<std::string>());
  } else if (value.is_primitive() || value.empty()) {
    actual = value.dump();
  } else {
    actual = value.is_array() ? "a list" : "an object";
  }
  fail("{} must be {}, but it is {}", what, expected, actual);
}

}  // namespace

void fail_unknown(std::string_view what, std::string_view name,
                  const std::vector<std::string_view>& known) {
  if (known.empty()) fail("unknown {} {}; there are none", what, quote(name));
  std::pair<size_t, std::string_view> nearest{SIZE_MAX, {}};
  for (const std::string_view candidate : known) {
    nearest = std::min(nearest, {edit_distance(name.substr(0, 64), candidate), candidate});
  }
  if (nearest.first <= greater(name.size() / 3, 2) || known.size() > kMostListed)
    fail("unknown {} {}; did you mean {}?", what, quote(name), quote(nearest.second));
  const std::set sorted(known.begin(), known.end());
  std::string list;
  for (const std::string_view each : sorted) list += (list.empty() ? "" : ", ") + quote(each);
  fail("unknown {} {}; the known ones are {}", what, quote(name), list);
}

const Json& as_object(const Json& value, std::string_view what) {
  if (!value.is_object()) fail_type(value, what, "an object");
  return value;
}

const Json& as_list(const Json& value, std::string_view what) {
  if (!value.is_array() || value.empty()) fail_type(value, what, "a list with at least one entry");
  return value;
}

const std::string& as_name(const Json& value, std::string_view what) {
  const auto* name = value.get_ptr<const std::string*>();
  if (name == nullptr || name->empty() || name->size() > kMaxNameBytes) {
    fail_type(value, what, fmt::format("a name of 1 to {} bytes", kMaxNameBytes));
  }
  return *name;
}

i64 as_positive_integer(const Json& value, std::string_view what) {
  const double number = value.is_number() ? value.get<double>() : 0;  // 4096.0 is whole too.
  if (number < 1 || number != std::floor(number)) fail_type(value, what, "a positive integer");
  if (number > kMaxSize) fail_type(value, what, fmt::format("at most {}", kMaxSize));
  return static_cast<i64>(number);
}

double as_positive_number(const Json& value, std::string_view what) {
  const double number = value.is_number() ? value.get<double>() : 0;
  if (number < 1e-37 || number > 1e37) fail_type(value, what, "a positive number that f32 holds");
  return number;
}

double as_number(const Json& value, std::string_view what) {
  if (!value.is_number() || std::abs(value.get<double>()) > 1e37) {
    fail_type(value, what, "a number that f32 holds");
  }
  return value.get<double>();
}

bool as_flag(const Json& value, std::string_view what) {
  if (!value.is_primitive() || value.is_string()) fail_type(value, what, "true or false");
  return !value.is_null() && value != false && value != 0;
}

DType as_dtype(const Json& value) {
  std::vector<std::string_view> known;
  for (const DType type :
       {DType::bf16, DType::f16, DType::f32, DType::i32, DType::fp8_e4m3, DType::fp8_e5m2,
        DType::fp6_e2m3, DType::fp6_e3m2, DType::fp4_e2m1, DType::ue8m0, DType::int4}) {
    if (as_name(value, "\"dtype\"") == to_string(type)) return type;
    known.push_back(to_string(type));
  }
  fail("unknown dtype {}; the known ones are {}", quote(value.get<std::string>()),
       fmt::join(known, ", "));
}

const Json& require(const Json& object, std::string_view key) {
  const auto found = object.find(key);
  if (found == object.end()) fail("the key {} is missing", quote(key));
  return *found;
}

void allow_keys(const Json& object, const std::vector<std::string_view>& known) {
  for (const auto& entry : object.items()) {
    if (std::ranges::find(known, entry.key()) == known.end())
      fail_unknown("key", entry.key(), known);
  }
}

}  // namespace mpk
