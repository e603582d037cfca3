#pragma once

#include <string>

#include "tasks/common/base.h"

namespace mpk::test {

/// Changes one value somewhere in a JSON text. Changes of bytes alone seldom get past the parser.
/// Returns nothing for a text that is not JSON.
std::string mutate_json(std::string_view text, u64 seed);

}  // namespace mpk::test
