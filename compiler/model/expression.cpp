#include "compiler/model/expression.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "compiler/graph/fields.h"
#include "compiler/model/expression_parser.h"
#include "compiler/model/rope_config.h"
#include "runtime/checkpoint/settings.h"
#include "runtime/io/fail.h"

namespace mpk {
namespace {

/// A value, and the text that gave it, which errors name.
struct Evaluated {
  Json value;
  std::string_view text;

  [[nodiscard]] double number() const { return as_number(value, text); }
  [[nodiscard]] const Json& list() const {
    return value == Json::array() ? value : as_list(value, text);
  }
  [[nodiscard]] Json object() const {
    return value.is_null() ? Json::object() : as_object(value, text);
  }
};

/// An object's keys are texts, so a number may have zeros in front.
Json numbered_entry(const Json& object, double number) {
  for (const auto& [key, value] : object.items()) {
    i64 own = -1;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), own);
    if (error != std::errc() || end != key.data() + key.size())
      fail("the key {} is not a number", quote(key));
    if (static_cast<double>(own) == number) return value;
  }
  return {};
}

Json last_index(const Json& list, const Json& value, double end) {
  for (i64 at = std::ssize(list) - 1; at >= 0; --at) {
    if (static_cast<double>(at) < end && list[at] == value) return at;
  }
  return {};
}

Json call_function(const std::string& name, const std::vector<Evaluated>& given) {
  const auto is = [&](std::string_view function, size_t count) {
    if (name == function && given.size() != count)
      fail("{}() takes {} values, not {}", function, count, given.size());
    return name == function;
  };
  if (is("size", 1)) return as_positive_integer(given[0].value, given[0].text);
  if (is("number", 1)) return as_positive_number(given[0].value, given[0].text);
  if (is("flag", 1)) return as_flag(given[0].value, given[0].text);
  if (is("len", 1)) return (given[0].value.is_object() ? given[0].value : given[0].list()).size();
  if (is("max", 2)) return given[given[0].number() < given[1].number() ? 1 : 0].value;
  if (is("last_index", 3)) return last_index(given[0].list(), given[1].value, given[2].number());
  if (is("merge", 2)) {
    Json merged = given[0].object();
    merged.update(given[1].object());
    return merged;
  }
  if (is("rope_scaling", 4))
    return read_rope_scaling(given[0].value, given[1].number(), given[2].value, given[3].value);
  fail_unknown("function", name,
               {"size", "number", "flag", "len", "max", "last_index", "merge", "rope_scaling"});
}

/// Null has every entry, and an object every key: as null.
Json entry_of(const Evaluated& whole, const Evaluated& index) {
  if (whole.value.is_null()) return {};
  if (index.value.is_string())
    return get(as_object(whole.value, whole.text), index.value.get<std::string>().c_str());
  const double at = index.number();
  if (whole.value.is_object()) return numbered_entry(whole.value, at);
  if (at < 0 || at >= static_cast<double>(whole.list().size()) || at != std::floor(at))
    fail("{} has {} entries, and so no entry {}", whole.text, whole.value.size(), at);
  return whole.value[static_cast<size_t>(at)];
}

Json apply_operator(const Expression& node, const Evaluated& left, const Evaluated& right) {
  const std::string& op = node.word;
  if (op == "[") return entry_of(left, right);
  if (op == "==" || op == "!=") return (left.value == right.value) == (op == "==");
  if (op == "in" || op == "not in")
    return (std::ranges::count(right.list(), left.value) > 0) == (op == "in");
  const double a = left.number();
  const double b = right.number();
  if (op == "<" || op == ">=") return (a < b) == (op == "<");
  if (op == ">" || op == "<=") return (a > b) == (op == ">");
  const double result = op == "+"    ? a + b
                        : op == "-"  ? a - b
                        : op == "*"  ? a * b
                        : op == "/"  ? a / b
                        : op == "//" ? std::floor(a / b)
                        : op == "%"  ? a - b * std::floor(a / b)
                                     : std::pow(a, b);
  if (!std::isfinite(result)) fail("{} has no finite value", node.text);
  const bool whole = result == std::floor(result) && std::abs(result) < 0x1p53;
  return whole ? Json(static_cast<i64>(result)) : Json(result);
}

Json evaluate_node(const Expression& node, const NameLookup& lookup) {
  if (node.kind == Expression::literal) return node.value;
  if (node.kind == Expression::name) return lookup(node.word);
  const auto operand = [&](size_t i) { return evaluate_node(node.operands[i], lookup); };
  if (node.kind == Expression::operation) {
    if (node.word == "not") return !is_true(operand(0));
    if (node.word == "if") return operand(is_true(operand(1)) ? 0 : 2);
    if (node.word == "and" || node.word == "or") {
      const Json left = operand(0);
      return is_true(left) == (node.word == "or") ? left : operand(1);
    }
  }
  std::vector<Evaluated> given;
  given.reserve(node.operands.size());
  for (size_t i = 0; i < node.operands.size(); ++i)
    given.push_back({operand(i), node.operands[i].text});
  if (node.kind == Expression::call) return call_function(node.word, given);
  if (node.kind == Expression::member) return entry_of(given[0], {node.word, node.text});
  if (node.kind == Expression::operation) return apply_operator(node, given[0], given[1]);
  Json list = Json::array();
  for (const Evaluated& entry : given) {
    // Lists of lists could double in size with each dim.
    if (entry.value.is_structured()) fail("{} cannot be an entry of a list", entry.text);
    list.push_back(entry.value);
  }
  return list;
}

}  // namespace

Json evaluate_expression(std::string_view text, const NameLookup& lookup) {
  return evaluate_node(parse_expression(text), lookup);
}

}  // namespace mpk
