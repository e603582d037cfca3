// From the text of a formula, such as "x * sigmoid(1.702 * x)", to the nodes of a mapping.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/lower/mapping.h"

namespace mpk {

/// A part of a formula.
struct Term {
  int node = 0;
  bool spans_row = false;  ///< It has a value for each column, and not one for the row.
};

using Terms = std::map<std::string, Term, std::less<>>;

/// The names that a formula reads, in the order in which they appear.
std::vector<std::string> names_in_formula(std::string_view text);
/// Whether every formula knows the name, as it does "pi".
bool is_formula_constant(std::string_view name);

/// Adds the formula's nodes. `names` says what each of its names stands for.
Term add_formula(std::string_view text, const Terms& names, Mapping& mapping);

}  // namespace mpk
