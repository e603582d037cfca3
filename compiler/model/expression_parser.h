// From the text of an expression to its tree.
#pragma once

#include <string_view>
#include <vector>

#include "runtime/io/json.h"

namespace mpk {

struct Expression {
  enum Kind { literal, name, list, call, member, operation };
  Kind kind = literal;
  std::string word;  ///< The name, function, member or operator. `a[b]` is "[", a choice is "if".
  Json value;        ///< Of a literal.
  std::vector<Expression> operands;  ///< In the order in which they are written.
  std::string_view text;             ///< For errors. It is part of the text that was parsed.
};

Expression parse_expression(std::string_view text);

}  // namespace mpk
