#include "compiler/model/expression_parser.h"

#include <algorithm>
#include <array>

#include "runtime/io/fail.h"

namespace mpk {
namespace {

constexpr size_t kMaxExpressionTokens = 128;
constexpr std::string_view kNameCharacters =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";

struct Infix {
  std::string_view word;
  int precedence;
};

constexpr int kChoice = 1, kNot = 4, kNegation = 8;
/// After an operand, "not" starts "not in".
constexpr auto kInfixes = std::to_array<Infix>({{"if", kChoice},
                                                {"or", 2},
                                                {"and", 3},
                                                {"==", 5},
                                                {"!=", 5},
                                                {"<", 5},
                                                {"<=", 5},
                                                {">", 5},
                                                {">=", 5},
                                                {"in", 5},
                                                {"not", 5},
                                                {"+", 6},
                                                {"-", 6},
                                                {"*", 7},
                                                {"/", 7},
                                                {"//", 7},
                                                {"%", 7},
                                                {"**", 9}});

bool starts_number(std::string_view text) { return text.find_first_of("0123456789") == 0; }
bool starts_name(std::string_view text) {
  return text.find_first_of(kNameCharacters) == 0 && !starts_number(text);
}

size_t first_token_length(std::string_view rest) {
  if (rest[0] == '\'') {
    const size_t end = rest.find('\'', 1);
    if (end == std::string_view::npos) fail("a text has no closing quote");
    return end + 1;
  }
  if (starts_name(rest)) return rest.find_first_not_of(kNameCharacters);
  if (starts_number(rest)) {
    const size_t end = rest.find_first_not_of("0123456789.e");
    const bool signed_exponent = end < rest.size() && rest[end - 1] == 'e';
    return signed_exponent ? rest.find_first_not_of("0123456789", end + 1) : end;
  }
  return std::ranges::count(kInfixes, rest.substr(0, 2), &Infix::word) > 0 ? 2 : 1;
}

class ExpressionParser {
 public:
  explicit ExpressionParser(std::string_view rest) {
    for (size_t at = 0; (at = rest.find_first_not_of(' ')) != std::string_view::npos;) {
      if (tokens_.size() == kMaxExpressionTokens)
        fail("it is past the limit of {} words and signs", kMaxExpressionTokens);
      rest.remove_prefix(at);
      tokens_.push_back(rest.substr(0, first_token_length(rest)));
      rest.remove_prefix(tokens_.back().size());
    }
  }

  Expression read_all() {
    Expression all = read(kChoice);
    if (next_ < tokens_.size()) fail_expected("an operator");
    return all;
  }

 private:
  /// Reads as far as operators have at least this precedence.
  Expression read(int precedence) {
    const size_t first = next_;
    Expression left = read_operand();
    while (true) {
      const auto* infix = std::ranges::find(kInfixes, peek(), &Infix::word);
      if (infix == kInfixes.end() || infix->precedence < precedence) return left;
      ++next_;
      Expression node{Expression::operation, std::string(infix->word)};
      if (node.word == "not") {
        expect("in");
        node.word = "not in";
      }
      node.operands.push_back(std::move(left));
      node.operands.push_back(read(node.word == "**" ? kNegation : infix->precedence + 1));
      if (node.word == "if") {
        expect("else");
        node.operands.push_back(read(kChoice));
      }
      left = from(first, std::move(node));
    }
  }

  Expression read_operand() {
    const size_t first = next_;
    if (take("not")) return from(first, {Expression::operation, "not", {}, {read(kNot)}});
    if (take("-")) {
      const Expression zero{Expression::literal, {}, 0};
      return from(first, {Expression::operation, "-", {}, {zero, read(kNegation)}});
    }
    Expression node = from(first, read_atom());
    while (true) {
      if (take(".")) {
        node = from(first, {Expression::member, read_name(), {}, {node}});
      } else if (take("[")) {
        const Expression index = read(kChoice);
        expect("]");
        node = from(first, {Expression::operation, "[", {}, {node, index}});
      } else {
        return node;
      }
    }
  }

  Expression read_atom() {
    if (take("(")) {
      Expression inner = read(kChoice);
      expect(")");
      return inner;
    }
    if (take("[")) return {Expression::list, {}, {}, read_list("]")};
    const std::string_view token = peek();
    const bool is_text = token.starts_with('\'');
    if (is_text || starts_number(token) || token == "true" || token == "false" || token == "null") {
      ++next_;
      return {Expression::literal,
              {},
              is_text ? Json(token.substr(1, token.size() - 2)) : parse_json(token)};
    }
    std::string name = read_name();
    if (take("(")) return {Expression::call, name, {}, read_list(")")};
    if (name == "config") {
      expect(".");
      name += "." + read_name();
    }
    return {Expression::name, name};
  }

  std::vector<Expression> read_list(std::string_view end) {
    std::vector<Expression> entries;
    while (!take(end)) {
      if (!entries.empty()) expect(",");
      entries.push_back(read(kChoice));
    }
    return entries;
  }

  std::string read_name() {
    if (!starts_name(peek())) fail_expected("a name or a value");
    return std::string(tokens_[next_++]);
  }

  /// Gives a node its text: from the token `first` to the last one read.
  [[nodiscard]] Expression from(size_t first, Expression node) const {
    node.text = std::string_view(tokens_[first].begin(), tokens_[next_ - 1].end());
    return node;
  }

  [[nodiscard]] std::string_view peek() const {
    return next_ < tokens_.size() ? tokens_[next_] : std::string_view();
  }

  bool take(std::string_view token) {
    const bool found = peek() == token;
    if (found) ++next_;
    return found;
  }

  void expect(std::string_view token) {
    if (!take(token)) fail_expected(quote(token));
  }

  [[noreturn]] void fail_expected(std::string_view what) const {
    fail("expected {}, but found {}", what, peek().empty() ? "the end" : quote(peek()));
  }

  std::vector<std::string_view> tokens_;
  size_t next_ = 0;
};

}  // namespace

Expression parse_expression(std::string_view text) {
  return in_context("the expression " + quote(text),
                    [&] { return ExpressionParser(text).read_all(); });
}

}  // namespace mpk
