// RoPE's settings, as transformers writes them for every family.
#pragma once

#include "runtime/io/json.h"

namespace mpk {

/// The `scaling` of the rope op, or null for none. `original_length` is null, or replaces the one
/// in `settings`. `context` is the most tokens in a sequence, or null if nobody has said.
Json read_rope_scaling(const Json& settings, double max_positions, const Json& original_length,
                       const Json& context = {});

}  // namespace mpk
