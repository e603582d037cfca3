#pragma once

#include "runtime/plan/plan_data.h"

namespace mpk {

/// Proves that every index and access is in bounds, that the table finishes, and that events order
/// every pair of conflicting accesses. Throws InputError with the first counter-example.
void verify(const PlanData& plan);

}  // namespace mpk
