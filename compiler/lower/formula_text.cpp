#include "compiler/lower/formula_text.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "compiler/graph/fields.h"
#include "compiler/model/expression_parser.h"
#include "runtime/io/fail.h"

namespace mpk {
namespace {

struct Primitive {
  std::string_view name;
  int code;
};

constexpr auto kPrimitives = std::to_array<Primitive>(
    {{"+", formula::kAdd},       {"-", formula::kSubtract},  {"*", formula::kMultiply},
     {"/", formula::kDivide},    {"**", formula::kPower},    {"<", formula::kLess},
     {"<=", formula::kAtMost},   {"==", formula::kEqual},    {"!=", formula::kUnequal},
     {"abs", formula::kAbs},     {"atan", formula::kAtan},   {"cos", formula::kCos},
     {"erf", formula::kErf},     {"exp", formula::kExp},     {"expm1", formula::kExpm1},
     {"floor", formula::kFloor}, {"log", formula::kLog},     {"log1p", formula::kLog1p},
     {"max", formula::kMax},     {"max", formula::kRowMax},  {"min", formula::kMin},
     {"round", formula::kRound}, {"rsqrt", formula::kRsqrt}, {"sin", formula::kSin},
     {"sqrt", formula::kSqrt},   {"sum", formula::kRowSum},  {"tanh", formula::kTanh},
     {"trunc", formula::kTrunc}, {"where", formula::kWhere}});

/// The arguments are x, y and z. `n` is how many values x has in a row.
struct Definition {
  std::string_view name;
  int arguments;
  std::string_view text;
};

constexpr auto kDefinitions = std::to_array<Definition>({
    {">", 2, "y < x"},
    {">=", 2, "y <= x"},
    {"//", 2, "floor(x / y)"},
    {"%", 2, "x - y * floor(x / y)"},
    {"and", 2, "where(x, y != 0, 0)"},
    {"or", 2, "where(x, 1, y != 0)"},
    {"not", 1, "x == 0"},
    {"if", 3, "where(y, x, z)"},
    {"ceil", 1, "-floor(-x)"},
    {"clamp", 3, "min(max(x, y), z)"},
    {"gelu", 1, "0.5 * x * (1 + erf(x * sqrt(0.5)))"},
    {"gelu_tanh", 1, "0.5 * x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x ** 3)))"},
    {"log_softmax", 1, "x - max(x) - log(sum(exp(x - max(x))))"},
    {"mean", 1, "sum(x) / n"},
    {"min", 1, "-max(-x)"},
    {"relu", 1, "max(x, 0)"},
    {"sigmoid", 1, "1 / (1 + exp(-x))"},
    {"silu", 1, "x / (1 + exp(-x))"},
    {"softmax", 1, "exp(x - max(x)) / sum(exp(x - max(x)))"},
    {"softplus", 1, "max(x, 0) + log1p(exp(-abs(x)))"},
});

constexpr auto kFormulaConstants = std::to_array<std::pair<std::string_view, double>>(
    {{"pi", std::numbers::pi}, {"inf", std::numeric_limits<double>::infinity()}});

void collect_names(const Expression& expression, std::vector<std::string>& names) {
  if (expression.kind == Expression::name && std::ranges::count(names, expression.word) == 0)
    names.push_back(expression.word);
  for (const Expression& operand : expression.operands) collect_names(operand, names);
}

class FormulaReader {
 public:
  FormulaReader(const Terms& names, Mapping& mapping) : names_(names), mapping_(mapping) {}

  Term read(const Expression& expression) {
    if (expression.kind == Expression::name) return look_up(expression.word);
    if (expression.kind == Expression::literal && expression.value.is_boolean())
      return {mapping_.constant(expression.value.get<bool>() ? 1 : 0)};
    if (expression.kind == Expression::literal && expression.value.is_number())
      return {mapping_.constant(expression.value.get<double>())};
    if (expression.kind != Expression::call && expression.kind != Expression::operation)
      fail("{} has no meaning in a formula", quote(expression.text));
    // The parser writes -x as 0 - x, which differs for zeros.
    if (expression.word == "-" && expression.operands[0].text.empty())
      return primitive(formula::kNegate, {read(expression.operands[1])});
    std::vector<Term> arguments;
    arguments.reserve(expression.operands.size());
    for (const Expression& operand : expression.operands) arguments.push_back(read(operand));
    return call(expression, arguments);
  }

 private:
  Term look_up(const std::string& name) {
    if (const auto found = names_.find(name); found != names_.end()) return found->second;
    for (const auto& [known, number] : kFormulaConstants) {
      if (known == name) return {mapping_.constant(number)};
    }
    fail_unknown("name", name, keys_of(names_));
  }

  Term call(const Expression& expression, const std::vector<Term>& arguments) {
    const std::string& name = expression.word;
    std::vector<std::string_view> known;
    for (const Primitive& each : kPrimitives) {
      if (each.name == name && formula::arity(each.code) == std::ssize(arguments))
        return primitive(each.code, arguments);
      known.push_back(each.name);
    }
    for (const Definition& each : kDefinitions) {
      if (each.name == name && each.arguments == std::ssize(arguments))
        return defined(each.text, arguments);
      known.push_back(each.name);
    }
    if (expression.kind == Expression::operation)
      fail("{} has no meaning in a formula", quote(expression.text));
    if (std::ranges::count(known, name) > 0)
      fail("{} has the wrong number of arguments", quote(expression.text));
    std::erase_if(known, [](std::string_view each) { return each[0] < 'a'; });
    fail_unknown("function", name, known);
  }

  Term defined(std::string_view text, const std::vector<Term>& arguments) {
    const i64 count = arguments[0].spans_row ? mapping_.columns : 1;
    Terms names{{"n", {mapping_.constant(static_cast<double>(count))}}};
    for (size_t i = 0; i < arguments.size(); ++i) names[std::string(1, "xyz"[i])] = arguments[i];
    return add_formula(text, names, mapping_);
  }

  Term primitive(int code, std::vector<Term> arguments) {
    const Term first = arguments[0];
    if (formula::is_reduction(code))
      return first.spans_row ? Term{mapping_.apply(code, first.node)} : first;
    if (const Node last = mapping_.nodes[arguments.back().node]; last.code == formula::kConstant) {
      if (const std::string_view text = cheaper(code, last.number); !text.empty())
        return defined(text, arguments);
    }
    const bool spans_row = std::ranges::any_of(arguments, &Term::spans_row);
    arguments.resize(3);
    return {mapping_.apply(code, first.node, arguments[1].node, arguments[2].node), spans_row};
  }

  /// Another way to write a function whose second argument is this number, if there is one.
  static std::string_view cheaper(int code, double y) {
    if (code != formula::kPower && code != formula::kMultiply && code != formula::kDivide)
      return {};
    if (y == 1) return "x";
    if (code != formula::kPower) return {};
    if (y == 2) return "x * x";
    if (y == 3) return "x * x * x";
    if (y == -1) return "1 / x";
    if (y == 0.5) return "sqrt(x)";
    return y == -0.5 ? "rsqrt(x)" : "";
  }

  const Terms& names_;
  Mapping& mapping_;
};

}  // namespace

std::vector<std::string> names_in_formula(std::string_view text) {
  std::vector<std::string> names;
  collect_names(parse_expression(text), names);
  return names;
}

bool is_formula_constant(std::string_view name) {
  return std::ranges::any_of(kFormulaConstants, [&](const auto& c) { return c.first == name; });
}

Term add_formula(std::string_view text, const Terms& names, Mapping& mapping) {
  return FormulaReader(names, mapping).read(parse_expression(text));
}

}  // namespace mpk
