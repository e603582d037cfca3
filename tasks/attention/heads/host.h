// One head's norm and rotation on the host, which attention's host twin needs too.
#pragma once

#include <span>

#include "tasks/common/base.h"

namespace mpk::heads {

/// With the type kAbsent there is no gain.
void normalise(std::span<float> head, DType gain_type, const char* gain, bool plus_one,
               float epsilon);
void rotate(std::span<float> head, const char* table, i64 position);

}  // namespace mpk::heads
