// The expressions of a family file: a small part of Python's, over JSON values.
#pragma once

#include <functional>
#include <string>

#include "runtime/io/json.h"

namespace mpk {

/// Gives the value of a name, such as `heads` or `config.head_dim`.
using NameLookup = std::function<Json(const std::string&)>;

Json evaluate_expression(std::string_view text, const NameLookup& lookup);

}  // namespace mpk
