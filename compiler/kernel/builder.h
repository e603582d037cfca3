#pragma once

#include "runtime/plan/plan_data.h"

namespace mpk {

/// Builds the cubin for the plan's config and task variants, or takes it from the cache. A plan
/// whose `kernel_cc` is 0 gets none.
void attach_kernel(PlanData& plan);

}  // namespace mpk
